//! Printing for the examples. Unlike `println!`, it does not panic on a closed or full output.

/// Prints a line to standard output, or gives the error.
macro_rules! outln {
    ($($arguments:tt)*) => {{
        use std::io::Write;
        let written = writeln!(std::io::stdout(), $($arguments)*);
        anyhow::Context::context(written, "cannot write to standard output")
    }};
}

/// Prints a line to standard error, if that takes it.
macro_rules! errln {
    ($($arguments:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($arguments)*);
    }};
}
