pub(crate) fn interruption_point() {}
