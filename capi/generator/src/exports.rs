//! The Rust definition of each routine.

use crate::routine::Routine;

/// Source that defines every routine under its own name and under its profiling name.
pub fn exports() -> String {
    let mut text = String::new();
    for routine in Routine::all() {
        for prefix in ["", "p"] {
            text += &definition(&routine, &format!("{prefix}{}", routine.name));
        }
    }
    text
}

fn definition(routine: &Routine, name: &str) -> String {
    let kinds = || routine.parameters.iter().map(|(kind, _)| kind);
    let takes_value = kinds().chain([&routine.result]).any(|kind| kind == "TYPE");
    if takes_value && routine.c_type.is_some_and(|row| row.element.is_none()) {
        return format!(
            "forward_to_core!({name}, rocshmem_core_{});\n",
            routine.name
        );
    }
    let rust = |kind: &str| rust_type(kind).replace("TYPE", &routine.rust_type);
    let named = routine
        .parameters
        .iter()
        .filter(|(_, name)| !name.is_empty());
    let parameters = Vec::from_iter(named.map(|(kind, name)| format!("{name}: {}", rust(kind))));
    let mut body = routine
        .body
        .replace("<T>", &format!("<{}>", routine.rust_type));
    body = body.replace(" as T", &format!("_{}", routine.rust_type));
    if routine.context == Some(false) {
        body = body.replace("(ctx", "(WORLD");
    }
    format!(
        "#[unsafe(no_mangle)] unsafe extern \"C\" fn {name}({}) -> {} {{ routine!({:?}, unsafe {{ {body} }}) }}\n",
        parameters.join(", "),
        rust(&routine.result),
        routine.name
    )
}

fn rust_type(c_type: &str) -> &'static str {
    match c_type {
        "void" => "()",
        "TYPE" => "TYPE",
        "int" => "c_int",
        "long" => "c_long",
        "double" => "f64",
        "size_t" => "usize",
        "ptrdiff_t" => "isize",
        "uint64_t" => "u64",
        "shmem_team_t" | "shmem_ctx_t" => "Handle",
        "shmem_team_t *" | "shmem_ctx_t *" => "*mut Handle",
        "shmem_team_config_t *" => "*mut TeamConfig",
        "const shmem_team_config_t *" => "*const TeamConfig",
        "char *" => "*mut c_char",
        "int *" => "*mut c_int",
        "const int *" => "*const c_int",
        "size_t *" => "*mut usize",
        pointer if pointer.ends_with('*') => "Address",
        other => panic!("the table uses the type `{other}`, which has no Rust form"),
    }
}
