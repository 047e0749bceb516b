// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace doctor`: what this machine lacks, and how to get it. It changes nothing.

use crate::{
    btf, instance, module,
    tracer_dir::{self, TOP_LEVEL},
};
use anyhow::Result;
use rftrace_analysis::show::escaped;
use std::{
    collections::HashSet,
    fs,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

/// Each option that the module needs, with a function that exists only with it. Unlike a
/// configuration file, the symbols are always there, and are those of the running kernel.
const OPTIONS: [(&str, &str); 6] = [
    ("CONFIG_RUST", "rust_fmt_argument"),
    ("CONFIG_DYNAMIC_FTRACE", "ftrace_set_filter_ip"),
    ("CONFIG_FUNCTION_GRAPH_TRACER", "register_ftrace_graph"),
    ("CONFIG_KPROBES", "register_kprobe"),
    ("CONFIG_MODULE_UNLOAD", "module_refcount"),
    ("CONFIG_SMP", "smp_call_function_many"),
];

#[derive(Debug, PartialEq)]
enum Finding {
    Pass(String),
    /// Tracing works, with a drawback. The second text is the advice.
    Note(String, String),
    /// Tracing does not work. The second text is the advice.
    Problem(String, String),
}

use Finding::{Note, Pass, Problem};

/// The machine to examine. Tests give it a `root` of their own.
struct Machine {
    root: PathBuf,
    release: String,
    is_root: bool,
    chosen_module: Option<PathBuf>,
}

pub(crate) fn run() -> Result<ExitCode> {
    let machine = Machine {
        root: "/".into(),
        release: rustix::system::uname().release().to_string_lossy().into(),
        is_root: rustix::process::geteuid().is_root(),
        chosen_module: module::chosen_file(),
    };
    let findings = machine.examine();
    let mut out = io::stdout().lock();
    writeln!(out, "Linux {}", machine.release)?;
    for finding in &findings {
        match finding {
            Pass(what) => writeln!(out, "  ok       {what}")?,
            Note(what, advice) | Problem(what, advice) => {
                let label = if matches!(finding, Note(..)) {
                    "note"
                } else {
                    "problem"
                };
                writeln!(out, "  {label:9}{what}")?;
                advice
                    .lines()
                    .try_for_each(|line| writeln!(out, "{:13}{line}", ""))?;
            }
        }
    }
    if findings
        .iter()
        .any(|finding| matches!(finding, Problem(..)))
    {
        writeln!(
            out,
            "The kernel cannot be traced yet. Reading traces and 'rftrace run' work regardless."
        )?;
        return Ok(ExitCode::FAILURE);
    }
    writeln!(out, "Ready to trace. Try: rftrace record -- ls")?;
    Ok(ExitCode::SUCCESS)
}

impl Machine {
    fn path(&self, absolute: &str) -> PathBuf {
        self.root.join(absolute.trim_start_matches('/'))
    }

    fn has(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    /// Empty if it cannot be read.
    fn read(&self, path: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(path)).unwrap_or_default())
            .trim()
            .into()
    }

    fn examine(&self) -> Vec<Finding> {
        let is_loaded = self.has("/sys/module/rftrace");
        let mut findings = if is_loaded {
            vec![Pass("the module is loaded".into())]
        } else {
            vec![self.options(), self.module()]
        };
        let lockdown = self.read("/sys/kernel/security/lockdown");
        let demands_signature = lockdown.contains("[integrity]")
            || self.read("/sys/module/module/parameters/sig_enforce") == "Y";

        let problem = |what: &str, advice: &str| Problem(what.into(), advice.into());
        let note = |what: &str, advice: &str| Note(what.into(), advice.into());
        let others = [
            (!self.is_root).then(|| note("tracing the kernel takes root", "Run record, why, slow, top and list with sudo.")),
            lockdown.contains("[confidentiality]").then(|| {
                problem("the kernel's lockdown forbids all tracing", "Boot with lockdown=integrity in place of confidentiality.")
            }),
            (!is_loaded && demands_signature).then(|| {
                note(
                    "the kernel takes only signed modules, as under Secure Boot",
                    "DKMS signs what it builds. Enrol its key once, and reboot:\n  mokutil --import /var/lib/dkms/mok.pub",
                )
            }),
            (!is_loaded && self.read("/proc/sys/kernel/modules_disabled") == "1").then(|| {
                problem("loading modules is disabled until the next boot", "Load rftrace before kernel.modules_disabled is set.")
            }),
            (self.read(module::FTRACE_ENABLED) == "0").then(|| problem("function tracing is switched off", "sysctl kernel.ftrace_enabled=1")),
            (!self.has(&format!("{TOP_LEVEL}/instances")) && self.has(&format!("{TOP_LEVEL}/README"))).then(|| {
                problem("the loaded module is older than this command, and has no instances", "Unload it with 'rmmod rftrace', and install the one of this version.")
            }),
            Some(if self.has(&format!("{}/vmlinux", btf::DIRECTORY)) { Pass("BTF gives the types of arguments and return values".into()) } else { note(
                    "without BTF, values have no types, and 'why' can blame a void function",
                    "Use a kernel with CONFIG_DEBUG_INFO_BTF.") }),
        ];
        findings.extend(others.into_iter().flatten());
        findings.extend(self.tracers());
        findings
    }

    /// A note for each tracer that is running, and for each instance that a killed command has left.
    fn tracers(&self) -> Vec<Finding> {
        let running = |dir: &str| {
            let tracer = self.read(&format!("{dir}/current_tracer"));
            Some(tracer).filter(|tracer| !matches!(&**tracer, "" | "nop"))
        };
        let mut findings = Vec::from_iter(running(TOP_LEVEL).map(|tracer| {
            let advice = format!(
                "Commands work beside it. To stop it: echo nop > {TOP_LEVEL}/current_tracer"
            );
            Note(format!("{tracer} is running at the top level"), advice)
        }));
        let instances = format!("{TOP_LEVEL}/instances");
        for name in tracer_dir::names_in(&self.path(&instances)).unwrap_or_default() {
            let (tracer, shown) = (running(&format!("{instances}/{name}")), escaped(&name));
            findings.push(match (tracer, instance::is_temporary(&name)) {
                (Some(tracer), true) => Pass(format!(
                    "an rftrace command is running {tracer} in the instance {shown}"
                )),
                (Some(tracer), false) => Note(
                    format!("{tracer} is running in the instance {shown}"),
                    format!("Commands work beside it. To stop it, rmdir it from {instances}."),
                ),
                (None, true) => Note(
                    format!("the instance {shown} is idle; its command is starting, or was killed"),
                    "If it was killed, the next command that traces frees its memory.".into(),
                ),
                (None, false) => continue,
            });
        }
        findings
    }

    fn options(&self) -> Finding {
        let symbols = self.read("/proc/kallsyms");
        let names = symbols.lines().filter_map(|line| line.rsplit(' ').next());
        let found: HashSet<_> = names
            .filter(|name| OPTIONS.iter().any(|(_, symbol)| symbol == name))
            .collect();
        let missing = OPTIONS.iter().filter(|(_, symbol)| !found.contains(symbol));
        let missing: Vec<_> = missing.map(|&(option, _)| option).collect();
        let advice = "Boot one that has all, such as Debian 13's backported kernel:\n  \
            apt-get install -t trixie-backports linux-image-amd64\nOr rebuild this one.";
        if symbols.is_empty() {
            Problem(
                "/proc/kallsyms cannot be read".into(),
                "Mount /proc. The kernel needs CONFIG_KALLSYMS.".into(),
            )
        } else if missing.is_empty() {
            Pass("the kernel has Rust, kprobes and the function graph tracer".into())
        } else {
            Problem(
                format!("the kernel lacks {}", missing.join(", ")),
                advice.into(),
            )
        }
    }

    fn module(&self) -> Finding {
        let release = &self.release;
        if let Some(file) = &self.chosen_module {
            if !file.is_file() {
                let what = format!("RFTRACE_KO names {}, which is no file", file.display());
                return Problem(what, "Correct it, or unset it.".into());
            }
            return Pass(format!("the module will be loaded from {}", file.display()));
        }
        let modules = self.read(&format!("/lib/modules/{release}/modules.dep"));
        if modules
            .lines()
            .any(|line| line.starts_with("rftrace.ko") || line.contains("/rftrace.ko"))
        {
            return Pass("the module is installed, and will be loaded when needed".into());
        }

        let headers = format!("/lib/modules/{release}/build");
        let series: Vec<_> = release
            .split(|c: char| !c.is_ascii_digit())
            .take(2)
            .collect();
        let source = format!("linux-source-{}", series.join("."));
        let has_metadata = self.has(&format!("{headers}/rust/libkernel.rmeta"));
        let version = env!("CARGO_PKG_VERSION");
        let steps = [
            (!self.has(&headers)).then(|| format!("Install the kernel's headers: apt-get install linux-headers-{release}")),
            (!has_metadata && !self.has(&format!("/usr/src/{source}.tar.xz")))
                .then(|| format!("Headers from Debian lack the Rust metadata; it is made from the same version of {source}.")),
            Some(if self.has(&format!("/usr/src/rftrace-{version}")) {
                format!("Build it: dkms install rftrace/{version}")
            } else {
                "In rftrace's source, run 'make deb' and install the package, which builds it with DKMS.\n\
                    Or run 'make module', and name the file in RFTRACE_KO.".into()
            }),
        ];
        let steps: Vec<_> = steps.into_iter().flatten().collect();
        Problem(
            "the module is not installed for this kernel".into(),
            steps.join("\n"),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The findings on a machine that has these files.
    fn findings(files: &[(&str, &str)]) -> Vec<Finding> {
        let root = tempfile::tempdir().unwrap();
        let machine = Machine {
            root: root.path().into(),
            release: "7.3.8+deb13-amd64".into(),
            is_root: true,
            chosen_module: None,
        };
        for (path, text) in files {
            fs::create_dir_all(machine.path(path).parent().unwrap()).unwrap();
            fs::write(machine.path(path), text).unwrap();
        }
        machine.examine()
    }

    /// The problems among them, each with its advice.
    fn problems(files: &[(&str, &str)]) -> Vec<String> {
        let problems = findings(files)
            .into_iter()
            .filter_map(|finding| match finding {
                Problem(what, advice) => Some(format!("{what}\n{advice}")),
                _ => None,
            });
        problems.collect()
    }

    fn kallsyms(options: &[(&str, &str)]) -> String {
        options
            .iter()
            .map(|(_, symbol)| ["0000000000000000 T ", symbol, "\n"].concat())
            .collect()
    }

    const INSTALLED: (&str, &str) = (
        "/lib/modules/7.3.8+deb13-amd64/modules.dep",
        "updates/dkms/rftrace.ko.xz:\n",
    );

    #[test]
    fn a_missing_option_is_named() {
        assert_eq!(
            problems(&[("/proc/kallsyms", &kallsyms(&OPTIONS)), INSTALLED]),
            [""; 0]
        );
        let [problem] = &*problems(&[("/proc/kallsyms", &kallsyms(&OPTIONS[1..])), INSTALLED])
        else {
            panic!()
        };
        assert!(
            problem.starts_with("the kernel lacks CONFIG_RUST\n"),
            "{problem}"
        );
    }

    #[test]
    fn the_way_to_the_module_has_only_the_steps_that_are_left() {
        let symbols = kallsyms(&OPTIONS);
        let bare = problems(&[("/proc/kallsyms", &symbols)]).concat();
        for step in [
            "linux-headers-7.3.8+deb13-amd64",
            "linux-source-7.3.",
            "make deb",
        ] {
            assert!(bare.contains(step), "{bare}");
        }
        let nearly = problems(&[
            ("/proc/kallsyms", &symbols),
            ("/lib/modules/7.3.8+deb13-amd64/build/.config", ""),
            ("/usr/src/linux-source-7.3.tar.xz", ""),
            (
                concat!("/usr/src/rftrace-", env!("CARGO_PKG_VERSION"), "/dkms.conf"),
                "",
            ),
        ]);
        let steps: Vec<_> = nearly[0].lines().skip(1).collect();
        assert_eq!(
            steps,
            [concat!(
                "Build it: dkms install rftrace/",
                env!("CARGO_PKG_VERSION")
            )]
        );
    }

    #[test]
    fn switches_that_forbid_tracing_are_found_under_a_loaded_module() {
        let found = problems(&[
            ("/sys/module/rftrace/refcnt", "0"),
            (
                "/sys/kernel/security/lockdown",
                "none integrity [confidentiality]\n",
            ),
            (module::FTRACE_ENABLED, "0\n"),
        ]);
        assert!(
            matches!(&*found, [a, b] if a.contains("lockdown=") && b.contains("ftrace_enabled=1")),
            "{found:?}"
        );
    }

    #[test]
    fn running_tracers_and_abandoned_instances_are_no_problem() {
        let paths = [
            "current_tracer",
            "instances/idle/current_tracer",
            "instances/mine\x1b/current_tracer",
            "instances/rftrace-7-0123456789abcdef/current_tracer",
            "instances/rftrace-8-0123456789abcdef/current_tracer",
        ];
        let paths = paths.map(|path| format!("{TOP_LEVEL}/{path}"));
        let tracers = ["function", "nop", "call_graph", "nop", "capture"];
        let mut files = Vec::from_iter(paths.iter().map(|path| &**path).zip(tracers));
        files.push(("/sys/module/rftrace/refcnt", "0"));
        assert_eq!(problems(&files), [""; 0]);
        let findings = findings(&files);
        let [.., Note(top_level, _), Note(mine, _), Note(killed, _), Pass(live)] = &*findings
        else {
            panic!("{findings:?}");
        };
        assert_eq!(top_level, "function is running at the top level");
        assert!(
            mine.starts_with("call_graph is running in the instance mine\\"),
            "{mine}"
        );
        assert!(
            killed.contains("rftrace-7-") && killed.ends_with("was killed"),
            "{killed}"
        );
        assert!(
            live.contains("capture in the instance rftrace-8-"),
            "{live}"
        );
    }

    #[test]
    fn a_module_without_instances_is_a_problem() {
        let found = problems(&[
            ("/sys/module/rftrace/refcnt", "0"),
            (&format!("{TOP_LEVEL}/README"), ""),
        ]);
        assert!(
            matches!(&*found, [old] if old.contains("rmmod rftrace")),
            "{found:?}"
        );
    }
}
