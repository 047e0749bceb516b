# shellcheck shell=sh
# All that is replaced in the kernel's runner. rftrace has no events/ to reset, and no instances/.

reset_trigger() { :; }
reset_events_filter() { :; }
disable_events() { :; }
clear_dynamic_events() { :; }
test_on_instance() { false; }
