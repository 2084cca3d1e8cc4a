//! The table of element types that the host can name to a built-in kernel.

pub use half::{bf16, f16};

use crate::header::shared_enums;

mod sealed {
    pub trait Element {}
}

/// A number type that host and device both know. Kernels trust its code for its size, so no other
/// type can be one:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, Debug, PartialEq, PartialOrd, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Byte(u8);
/// impl rocshmem_abi::Element for Byte {
///     const TYPE: rocshmem_abi::ElementType = rocshmem_abi::ElementType::U64;
/// }
/// ```
pub trait Element:
    sealed::Element + bytemuck::Pod + PartialOrd + std::fmt::Debug + Send + Sync
{
    /// The type's code.
    const TYPE: ElementType;
}

/// An integer [`Element`]. No other crate can add one, since it cannot add an element.
pub trait Integer: Element {}

macro_rules! element_table {
    (integers { $($int:ident $int_rust:ident $int_cpp:literal,)* }
     floats { $($float:ident $float_rust:ident $float_cpp:literal,)* }) => {
        shared_enums! {
            /// The code of an [`Element`].
            enum ElementType {
                $(#[doc = concat!("`", $int_cpp, "`.")] $int,)*
                $(#[doc = concat!("`", $float_cpp, "`.")] $float,)*
            }
        }
        $(impl sealed::Element for $int_rust {})*
        $(impl sealed::Element for $float_rust {})*
        $(impl Element for $int_rust { const TYPE: ElementType = ElementType::$int; })*
        $(impl Integer for $int_rust {})*
        $(impl Element for $float_rust { const TYPE: ElementType = ElementType::$float; })*

        impl ElementType {
            /// The bytes of one element.
            pub fn size(self) -> usize {
                match self {
                    $(Self::$int => size_of::<$int_rust>(),)*
                    $(Self::$float => size_of::<$float_rust>(),)*
                }
            }

            /// Whether it is a floating-point type.
            pub fn is_float(self) -> bool {
                matches!(self, $(Self::$float)|*)
            }
        }

        pub(crate) fn cpp_table() -> String {
            concat!(
                "\n#define ROCSHMEM_INTEGER_TYPES(X)",
                $(" \\\n  X(", stringify!($int), ", ", $int_cpp, ")",)*
                "\n\n#define ROCSHMEM_FLOAT_TYPES(X)",
                $(" \\\n  X(", stringify!($float), ", ", $float_cpp, ")",)*
                "\n"
            )
            .into()
        }
    };
}

element_table! {
    integers {
        I8 i8 "int8_t",
        I16 i16 "int16_t",
        I32 i32 "int32_t",
        I64 i64 "int64_t",
        U8 u8 "uint8_t",
        U16 u16 "uint16_t",
        U32 u32 "uint32_t",
        U64 u64 "uint64_t",
    }
    floats {
        F16 f16 "rocshmem::Half",
        BF16 bf16 "rocshmem::BFloat16",
        F32 f32 "float",
        F64 f64 "double",
    }
}
