//! The types that the C and C++ interfaces have routines for, on LP64 Linux.

use crate::ElementType::{self, *};

/// A type, as it appears in typed names such as `shmem_ulong_put`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CType {
    /// Its part of a routine's name.
    pub name: &'static str,
    /// How C spells it.
    pub spelling: &'static str,
    /// The type that it is a `typedef` of, or else the spelling again.
    pub canonical: &'static str,
    /// The element type with the same bits, if kernels know one.
    pub element: Option<ElementType>,
    /// The tables that list it, as bits.
    pub tables: u32,
}

impl CType {
    /// OpenSHMEM's standard RMA types.
    pub const RMA: u32 = 1;
    /// Its standard atomic types.
    pub const ATOMIC: u32 = 1 << 1;
    /// Its extended atomic types.
    pub const EXTENDED: u32 = 1 << 2;
    /// Its bitwise atomic types.
    pub const BITWISE: u32 = 1 << 3;
    /// Those that can be waited for.
    pub const WAIT: u32 = 1 << 4;
    /// Those of its bitwise reductions over teams.
    pub const BITWISE_REDUCTION: u32 = 1 << 5;
    /// Those of its sums and products.
    pub const ARITHMETIC: u32 = 1 << 6;
    /// The integers of its deprecated routines.
    pub const OLD_INTEGER: u32 = 1 << 7;
    /// Those of its deprecated atomics that compute.
    pub const OLD_ATOMIC: u32 = 1 << 8;
    /// Those of its deprecated atomics that only move a value.
    pub const OLD_EXTENDED: u32 = 1 << 9;
    /// Those of its minima and maxima over active sets.
    pub const OLD_ORDERED: u32 = 1 << 10;
    /// Those of its sums and products over active sets.
    pub const OLD_ARITHMETIC: u32 = 1 << 11;

    /// The types in a table.
    pub fn in_table(table: u32) -> impl Iterator<Item = &'static Self> {
        C_TYPES.iter().filter(move |row| row.tables & table != 0)
    }
}

const REAL: u32 = CType::RMA | CType::ARITHMETIC;
const WORD: u32 = REAL | CType::ATOMIC | CType::EXTENDED | CType::WAIT;
const BITS: u32 = CType::BITWISE_REDUCTION;
const BITWISE_WORD: u32 = WORD | BITS | CType::BITWISE;
const OLD_REAL: u32 = CType::OLD_ORDERED | CType::OLD_ARITHMETIC;
const OLD_WORD: u32 =
    WORD | OLD_REAL | CType::OLD_INTEGER | CType::OLD_ATOMIC | CType::OLD_EXTENDED;
const FLOAT: u32 = REAL | OLD_REAL | CType::EXTENDED | CType::OLD_EXTENDED;
const COMPLEX: u32 = CType::ARITHMETIC | CType::OLD_ARITHMETIC;

/// A row is `name "spelling" [= "canonical"] [as Element]: tables;`.
macro_rules! c_types {
    ($($name:ident $spelling:literal $(= $canonical:literal)? $(as $element:ident)?: $tables:expr;)*) => {
        const C_TYPES: &[CType] = &[$(CType {
            name: stringify!($name),
            spelling: $spelling,
            canonical: [$($canonical,)? $spelling][0],
            element: [$(Some($element),)? None][0],
            tables: $tables,
        }),*];
    };
}

const CHAR: ElementType = if std::ffi::c_char::MIN == 0 { U8 } else { I8 };

c_types! {
    float "float" as F32: FLOAT;
    double "double" as F64: FLOAT;
    longdouble "long double": REAL | OLD_REAL;
    complexf "float _Complex": COMPLEX;
    complexd "double _Complex": COMPLEX;
    char "char" as CHAR: REAL;
    schar "signed char" as I8: REAL;
    short "short" as I16: REAL | OLD_REAL | CType::OLD_INTEGER | CType::WAIT;
    int "int" as I32: OLD_WORD;
    long "long" as I64: OLD_WORD;
    longlong "long long" as I64: OLD_WORD;
    uchar "unsigned char" as U8: REAL | BITS;
    ushort "unsigned short" as U16: REAL | BITS | CType::WAIT;
    uint "unsigned int" as U32: BITWISE_WORD;
    ulong "unsigned long" as U64: BITWISE_WORD;
    ulonglong "unsigned long long" as U64: BITWISE_WORD;
    int8 "int8_t" = "signed char" as I8: REAL | BITS;
    int16 "int16_t" = "short" as I16: REAL | BITS;
    int32 "int32_t" = "int" as I32: BITWISE_WORD;
    int64 "int64_t" = "long" as I64: BITWISE_WORD;
    uint8 "uint8_t" = "unsigned char" as U8: REAL | BITS;
    uint16 "uint16_t" = "unsigned short" as U16: REAL | BITS;
    uint32 "uint32_t" = "unsigned int" as U32: BITWISE_WORD;
    uint64 "uint64_t" = "unsigned long" as U64: BITWISE_WORD;
    size "size_t" = "unsigned long" as U64: WORD | BITS;
    ptrdiff "ptrdiff_t" = "long" as I64: WORD;
}
