//! Expands the table's families into single routines.

use rocshmem_abi::CType;

use crate::table::{FAMILIES, Over, SHORTHANDS};

pub(crate) struct Routine {
    pub name: String,
    pub result: String,
    /// Each one's C type and name. That of `...` is empty.
    pub parameters: Vec<(String, String)>,
    /// What `TYPE` in those stands for.
    pub c_type: Option<&'static CType>,
    /// The Rust type with the element's bits.
    pub rust_type: String,
    pub body: String,
    /// Whether the family has two forms, and whether this is the one that takes a context.
    pub context: Option<bool>,
    /// The name that selects it by its arguments' types.
    pub generic: Option<String>,
}

impl Routine {
    pub fn all() -> Vec<Self> {
        let mut routines = Vec::new();
        for family in FAMILIES {
            for &(declaration, body) in family.routines {
                let (mut declaration, mut body) = (declaration.to_owned(), body.to_owned());
                for (word, in_c, in_rust) in SHORTHANDS {
                    declaration = declaration.replace(word, in_c);
                    body = body.replace(word, in_rust);
                }
                for (name, code) in family.operators {
                    let (declaration, body) =
                        (declaration.replace("{op}", name), body.replace("OP", code));
                    for variant in family.over.iter().flat_map(|&over| variants(over)) {
                        routines.extend(variant.forms(&declaration, &body));
                    }
                }
            }
        }
        routines
    }

    /// `text` with the C type in it.
    pub fn spell(&self, text: &str) -> String {
        text.replace("TYPE", self.c_type.map_or("void", |row| row.spelling))
    }

    /// Its C declaration under `name`, without a semicolon.
    pub fn declaration(&self, name: &str) -> String {
        let join = |kind: &str, name: &str| {
            let space = if kind.ends_with('*') || name.is_empty() {
                ""
            } else {
                " "
            };
            format!("{}{space}{name}", self.spell(kind))
        };
        let parameters =
            Vec::from_iter(self.parameters.iter().map(|(kind, name)| join(kind, name)));
        let list = if parameters.is_empty() {
            "void".into()
        } else {
            parameters.join(", ")
        };
        format!("{}({list})", join(&self.result, name))
    }
}

#[derive(Default)]
struct Variant {
    c_type: Option<&'static CType>,
    bits: String,
    rust_type: String,
    is_generic: bool,
}

fn variants(over: Over) -> Vec<Variant> {
    let typed = |table, is_generic| {
        Vec::from_iter(CType::in_table(table).map(|row| {
            Variant {
                c_type: Some(row),
                bits: String::new(),
                rust_type: row
                    .element
                    .map_or(format!("wide::{}", row.name), |element| {
                        format!("{element:?}").to_lowercase()
                    }),
                is_generic,
            }
        }))
    };
    match over {
        Over::Nothing => vec![Variant::default()],
        Over::Types(table) => typed(table, true),
        Over::NamedTypes(table) => typed(table, false),
        Over::Bits(sizes) => Vec::from_iter(sizes.iter().map(|&bits| Variant {
            bits: if bits == 0 {
                "mem".into()
            } else {
                bits.to_string()
            },
            rust_type: format!("u{}", bits.max(8)),
            ..Variant::default()
        })),
    }
}

impl Variant {
    fn forms(&self, declaration: &str, body: &str) -> Vec<Routine> {
        let (head, list) = declaration.split_once('(').expect("a declaration");
        let (result, pattern) = split_name(head);
        let name = |context: &str, type_name: &str| {
            let name = pattern
                .replace("{ctx}", context)
                .replace("{type}", type_name);
            name.replace("{bits}", &self.bits)
        };
        let type_name = self
            .c_type
            .map_or(String::new(), |row| format!("{}_", row.name));
        let list = list
            .trim_end_matches(')')
            .split(", ")
            .filter(|&text| text != "void");
        let contexts = if pattern.contains("{ctx}") {
            &[Some(false), Some(true)][..]
        } else {
            &[None]
        };
        Vec::from_iter(contexts.iter().map(|&context| {
            let takes_context = context == Some(true);
            let first = takes_context.then_some("shmem_ctx_t ctx");
            Routine {
                name: name(if takes_context { "ctx_" } else { "" }, &type_name),
                result: result.clone(),
                parameters: first
                    .into_iter()
                    .chain(list.clone())
                    .map(split_name)
                    .collect(),
                c_type: self.c_type,
                rust_type: self.rust_type.clone(),
                body: body.into(),
                context,
                generic: self.is_generic.then(|| name("", "")),
            }
        }))
    }
}

/// Splits `const void *dest` into its type and its name.
fn split_name(text: &str) -> (String, String) {
    let (kind, name) = text.split_at(text.rfind([' ', '*']).map_or(text.len(), |at| at + 1));
    (kind.trim_end().into(), name.into())
}
