// SPDX-License-Identifier: MIT OR Apache-2.0

//! A program behaves as it does untraced, and its trace has the calls that its source makes.

use crate::program::{compile, static_runtime, succeed, text, trace_alike, Build, Folder};

with_each_build![
    a_tail_call_nests_under_the_function_that_made_it,
    recursion_goes_100_000_deep,
    longjmp_unwinds_the_calls_that_it_leaves,
    realigned_and_nested_functions_return,
    backtrace_sees_the_real_callers,
    a_dying_program_keeps_its_open_calls,
    registers_and_errno_survive,
    threads_have_their_own_trees,
    children_start_at_their_real_roots,
    contexts_are_tasks_of_their_own,
    a_stack_that_was_a_context_is_the_threads_again,
    a_child_has_its_own_copy_of_a_context,
    handlers_nest_on_any_stack,
    handlers_that_interrupt_the_runtime_lose_nothing,
    handlers_nest_on_a_stack_that_disarms_itself,
    exceptions_unwind_the_calls_that_they_pass,
];

fn a_tail_call_nests_under_the_function_that_made_it(build: Build) {
    let trace = build.trace("calls.c", "tail");
    assert_eq!(trace.trees(), ["tail[g[h] leaf]"]);
    let caller = trace.symbol("h").1.called_from.as_ref().unwrap();
    assert_eq!(caller.function, "g");
    let trace = build.trace("calls.c", "tails");
    assert_eq!(trace.trees(), ["tails[tail[g[h] leaf]*1000]"]);
}

#[test]
fn a_million_tail_calls_take_no_more_stack() {
    let trace = Build::OPTIMISED.trace("calls.c", "mutual");
    assert_eq!(trace.calls("is_even").count(), 500_001);
    assert_eq!(trace.calls("is_odd").count(), 500_000);
    assert_eq!(trace.calls("is_even").map(|it| it.depth).max(), Some(17));
    assert_eq!(trace.calls("leaf").next().unwrap().depth, 1);
}

fn recursion_goes_100_000_deep(build: Build) {
    let trace = build.trace("calls.c", "deep");
    assert!(trace.calls("descend").map(|it| it.depth).eq(1..=100_001));
    assert!(trace.calls("descend").all(|it| it.duration.is_some()));
}

fn longjmp_unwinds_the_calls_that_it_leaves(build: Build) {
    let expected = "jump[middle![jumper!] compare middle![jumper!] leaf]";
    assert_eq!(build.trace("calls.c", "jump").trees(), [expected]);
}

fn realigned_and_nested_functions_return(build: Build) {
    let expected = match build.compiler {
        "gcc" => "frames[aligned[leaf]*2 nested.0[leaf]]",
        _ => "frames[aligned[leaf]*2]",
    };
    assert_eq!(build.trace("calls.c", "frames").trees(), [expected]);
}

fn backtrace_sees_the_real_callers(build: Build) {
    let trace = build.trace("calls.c", "backtraces");
    assert_eq!(trace.trees(), ["backtraces[walker[walk*2]]"]);
}

fn a_dying_program_keeps_its_open_calls(build: Build) {
    for (scenario, signal, expected) in [
        ("crash", Some(11), "crash?[many[leaf*200000] fault?]"),
        ("killed", Some(9), "killed?[leaf suicide?]"),
        ("exits", None, "exits![quit!]"),
    ] {
        let trace = build.trace("calls.c", scenario);
        assert_eq!(trace.trees(), [expected]);
        assert_eq!(trace.signal, signal);
    }
}

fn registers_and_errno_survive(build: Build) {
    println!("{build:?}");
    // With so small a buffer, some calls also wait for the recorder.
    let trace = trace_alike(&build.compile("registers.c"), &["--buffer-size=8"], "");
    let kinds = ["doubles", "integers", "extended", "variadic", "vectors"];
    let outermost = kinds.map(|kind| format!("{kind}*5000"));
    let enclosed = kinds.map(|kind| format!("enclosed[{kind}*5000]"));
    assert_eq!(trace.trees(), [outermost, enclosed].concat());
}

fn threads_have_their_own_trees(build: Build) {
    let trace = build.trace("tasks.c", "threads");
    assert_eq!(trace.trees()[1..], ["worker[leaf*20000]"; 4]);
    assert!(trace.tasks[1..].iter().all(|task| task.name == "worker"));
    let expected = ["endings", "leaver![leave!]", "dozer![doze!]"];
    assert_eq!(build.trace("tasks.c", "endings").trees(), expected);
}

#[test]
fn rings_are_used_again() {
    let trace = Build::UNOPTIMISED.trace("tasks.c", "succession");
    assert_eq!(trace.trees()[1..], ["brief[leaf]"; 5000]);
}

fn children_start_at_their_real_roots(build: Build) {
    let trees = |scenario| build.trace("tasks.c", scenario).trees();
    let child = "^forks![^split in_child]";
    assert_eq!(trees("forks"), ["forks[split*2 leaf]", child, child]);
    assert_eq!(trees("execs"), ["execs?[replace?]", "reborn[leaf]"]);
    assert_eq!(
        trees("vforks"),
        ["vforks[leaf]", "replace?", "reborn[leaf]"]
    );
    assert_eq!(
        trees("interrupts"),
        ["interrupts[handler]", "signal_parent?"]
    );
}

fn contexts_are_tasks_of_their_own(build: Build) {
    let trees = |scenario| build.trace("tasks.c", scenario).trees();
    let context = "coroutine[yield*2 leaf]";
    assert_eq!(
        trees("contexts"),
        ["contexts[resume*6 leaf]", context, context]
    );
    assert_eq!(
        trees("migration"),
        ["migration[resume*2]", context, "adopt[resume]"]
    );
}

fn a_stack_that_was_a_context_is_the_threads_again(build: Build) {
    let context = "coroutine[yield*2 leaf]";
    let expected = [
        "reuses[array_owner[resume*3] successor[jumper! leaf]]",
        context,
        context,
    ];
    assert_eq!(build.trace("tasks.c", "reuses").trees(), expected);
}

fn a_child_has_its_own_copy_of_a_context(build: Build) {
    let expected = [
        "forks_context[resume*3]",
        "coroutine[yield*2 leaf]",
        "^forks_context[resume*2]",
        "^coroutine[^yield yield leaf]",
    ];
    assert_eq!(build.trace("tasks.c", "forks_context").trees(), expected);
}

fn handlers_nest_on_any_stack(build: Build) {
    let expected = "handlers[on_stack[raiser[handler[leaf] leaf] raiser![handler![leaf]] leaf]*3]";
    assert_eq!(build.trace("signals.c", "handlers").trees(), [expected]);
}

fn handlers_that_interrupt_the_runtime_lose_nothing(build: Build) {
    let trace = build.trace("signals.c", "storm");
    assert_eq!(trace.calls("tick").count(), 600);
    assert_eq!(trace.calls("tock").count(), 600);
    assert!(trace.calls("busy").all(|call| call.depth == 1));
    assert!(trace.tasks[0].calls.iter().all(|it| it.duration.is_some()));
}

fn handlers_nest_on_a_stack_that_disarms_itself(build: Build) {
    for scenario in ["disarms", "disarms_by_number", "disarms_unseen"] {
        let trace = build.trace("signals.c", scenario);
        let start = "disarms[on_stack[raiser[handler[leaf] leaf] raiser![handler![leaf]] leaf] ";
        assert!(trace.trees()[0].starts_with(start), "{scenario}");
        assert_eq!(trace.calls("tock").count(), 150);
        assert!(trace.calls("busy").all(|call| call.depth == 1));
    }
}

fn exceptions_unwind_the_calls_that_they_pass(build: Build) {
    // With -finstrument-functions, gcc reports an unwound call as if it had returned.
    let hides_unwinding = build.has_exit_hooks() && build.compiler == "gcc";
    let expect = |tree: &str| tree.replace('!', if hides_unwinding { "" } else { "!" });
    let round = "f()![g(int)![Guard::~Guard()] leaf()] h(int)";
    let trace = build.trace("exceptions.cc", "rethrow");
    assert_eq!(
        trace.trees(),
        [expect(&format!("rethrow()[{round} {round}]"))]
    );

    let thread = "leaver(void*)![g(int)![Guard::~Guard()] Guard::~Guard()]";
    let trace = build.trace("exceptions.cc", "leaves");
    assert_eq!(trace.trees(), ["leaves()".into(), expect(thread)]);
}

#[test]
fn an_unwinder_inside_the_program_passes_the_stubs_too() {
    let flags = ["-static-libgcc", "-static-libstdc++"];
    let program = Build::OPTIMISED.compile_with("exceptions.cc", &flags);
    let trace = trace_alike(&program, &[], "rethrow");
    assert_eq!(
        trace.calls("h(int)").map(|it| it.depth).collect::<Vec<_>>(),
        [1, 1]
    );
}

#[test]
fn a_rust_panic_unwinds() {
    for level in ["-Copt-level=0", "-Copt-level=2"] {
        let flags = ["--edition=2021", "-g", "-Zinstrument-mcount", level];
        let program = compile("rustc", "panics.rs", &flags);
        let trace = trace_alike(&program, &["-l", "panics::*,<panics::*"], "");
        let trees = trace.trees().concat();
        let start = "panics::main[panics::outer![panics::inner!";
        let end = " <panics::Guard as core::ops::drop::Drop>::drop] panics::after]";
        assert!(trees.starts_with(start) && trees.ends_with(end), "{trees}");
    }
}

#[test]
fn a_static_program_links_the_runtime_in() {
    let library = static_runtime();
    let trees = |source, linking, scenario| {
        let program =
            Build::OPTIMISED.compile_with(source, &[linking, &library, "-Wl,--fatal-warnings"]);
        trace_alike(&program, &[], scenario).trees()
    };
    for linking in ["-static", "-pie"] {
        let expected = ["vforks[leaf]", "replace?", "reborn[leaf]"];
        assert_eq!(trees("tasks.c", linking, "vforks"), expected);
    }
    let expected = "backtraces[walker[walk*2]]";
    assert_eq!(trees("calls.c", "-static", "backtraces"), [expected]);
    let expected = "handlers[on_stack[raiser[handler[leaf] leaf] raiser![handler![leaf]] leaf]*3]";
    assert_eq!(trees("signals.c", "-static", "handlers"), [expected]);
    let round = "f()![g(int)![Guard::~Guard()] leaf()] h(int)";
    let expected = format!("rethrow()[{round} {round}]");
    assert_eq!(trees("exceptions.cc", "-static", "rethrow"), [expected]);
}

#[test]
fn a_child_does_not_inherit_the_lock() {
    let program = Build::UNOPTIMISED.compile("overrides.c");
    succeed(Folder::new().tracer(&[], program).arg("forks"));
}

#[test]
fn calls_after_the_last_destructor_are_counted_and_leak_nothing() {
    let (folder, program) = (Folder::new(), Build::UNOPTIMISED.compile("overrides.c"));
    let output = folder.run(&[], program, &["frees"]);
    assert!(output.status.success(), "{output:?}");
    assert!(
        text(&output.stderr).contains("last destructors"),
        "{output:?}"
    );
    assert_eq!(folder.trace().calls("brief").count(), 101);
}
