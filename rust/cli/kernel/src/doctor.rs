// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace doctor`: what this machine lacks, and how to get it. It changes nothing.

use crate::{btf, module, tracer_dir::TOP_LEVEL};
use anyhow::Result;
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
        let tracer = self.read(&format!("{}/current_tracer", TOP_LEVEL));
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
            (!matches!(&*tracer, "" | "nop")).then(|| {
                let advice = format!("To stop it: echo nop > {}/current_tracer", TOP_LEVEL);
                Note(format!("the tracer is in use: {tracer} is running"), advice)
            }),
            Some(match self.has(&format!("{}/vmlinux", btf::DIRECTORY)) {
                true => Pass("BTF gives the types of arguments and return values".into()),
                false => note(
                    "without BTF, values have no types, and 'why' can blame a void function",
                    "Use a kernel with CONFIG_DEBUG_INFO_BTF.",
                ),
            }),
        ];
        findings.extend(others.into_iter().flatten());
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
        match (symbols.is_empty(), missing.is_empty()) {
            (true, _) => Problem(
                "/proc/kallsyms cannot be read".into(),
                "Mount /proc. The kernel needs CONFIG_KALLSYMS.".into(),
            ),
            (_, true) => Pass("the kernel has Rust, kprobes and the function graph tracer".into()),
            (_, false) => Problem(
                format!("the kernel lacks {}", missing.join(", ")),
                advice.into(),
            ),
        }
    }

    fn module(&self) -> Finding {
        let release = &self.release;
        if let Some(file) = &self.chosen_module {
            return match file.is_file() {
                true => Pass(format!("the module will be loaded from {}", file.display())),
                false => Problem(
                    format!("RFTRACE_KO names {}, which is no file", file.display()),
                    "Correct it, or unset it.".into(),
                ),
            };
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
            Some(match self.has(&format!("/usr/src/rftrace-{version}")) {
                true => format!("Build it: dkms install rftrace/{version}"),
                false => "In rftrace's source, run 'make deb' and install the package, which builds it with DKMS.\n\
                    Or run 'make module', and name the file in RFTRACE_KO.".into(),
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

    /// The problems of a machine that has these files, each with its advice.
    fn problems(files: &[(&str, &str)]) -> Vec<String> {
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
        let problems = machine
            .examine()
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
}
