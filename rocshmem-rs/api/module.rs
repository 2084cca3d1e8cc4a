//! A user's compiled kernels, and their arguments.

use std::borrow::Cow;
use std::sync::Arc;

use bytemuck::bytes_of;

use super::ext::Extension;
use super::signature::{ArgumentKind, Signatures, signatures_in};
use crate::job::Runtime;
use crate::memory::Side;
use crate::sym::Resource;
use crate::{
    Context, Error, Image, IpcPolicy, LocalSlice, NetworkPolicy, Pod, Result, Shape, Sym, SymSlice,
    Team, World,
};

/// A loaded [`Image`]. Its code stays loaded as long as the world.
pub struct Module {
    loaded: Arc<dyn rocshmem_device::Module>,
    name: String,
    signatures: Signatures,
    runtime: Arc<Runtime>,
}

impl<I: IpcPolicy, N: NetworkPolicy> World<I, N> {
    /// Loads a module, and makes this world its `default_context()`. Load modules and get their
    /// kernels before starting one that spins: a GPU driver may wait for running kernels to do so.
    ///
    /// # Errors
    /// [`Error::Module`] if it has no code for this device, or was built for another version of
    /// the library, other policies or another wave width.
    ///
    /// # Safety
    /// The image holds compilers' output, whose static initializers are sound to run.
    pub unsafe fn load(&self, image: Image<'_>) -> Result<Module> {
        self.runtime.monitor.check_not_forked()?;
        // SAFETY: the caller vouches for the image.
        let loaded = unsafe { self.runtime.modules.load(image) }?;
        Ok(Module {
            signatures: signatures_in(image.cpu.unwrap_or_default()),
            ..Module::new(loaded, image.name, &self.runtime)
        })
    }
}

impl Module {
    pub(super) fn new(
        loaded: Arc<dyn rocshmem_device::Module>,
        name: &str,
        runtime: &Arc<Runtime>,
    ) -> Self {
        Self {
            loaded,
            name: name.into(),
            signatures: Signatures::new(),
            runtime: runtime.clone(),
        }
    }

    /// The `extern "C" __global__` function of that name.
    ///
    /// # Errors
    /// [`Error::Module`] if there is none.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let loaded = self.loaded.kernel(name).map_err(|error| Error::Module {
            name: self.name.clone(),
            problem: format!("no `extern \"C\"` kernel `{name}` ({error})"),
        })?;
        Ok(Kernel {
            loaded: loaded.into(),
            parameters: self.signatures.get(name).map(|kinds| kinds[..].into()),
            name: rustc_demangle::demangle(name).to_string().into(),
            starts_early: false,
            runtime: self.runtime.clone(),
        })
    }
}

impl std::fmt::Debug for Module {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Module({})", self.name)
    }
}

/// A kernel of a [`Module`].
#[derive(Clone)]
pub struct Kernel {
    pub(super) loaded: Arc<dyn rocshmem_device::Kernel>,
    pub(super) name: Arc<str>,
    /// Known if the module was built for the CPU too.
    pub(super) parameters: Option<Arc<[ArgumentKind]>>,
    pub(super) starts_early: bool,
    pub(super) runtime: Arc<Runtime>,
}

impl Kernel {
    /// How many blocks like those of `shape` fit this PE's share of the device at once, and so
    /// may be in a collective launch, if no PE on the same device launches larger blocks.
    ///
    /// # Errors
    /// The driver refuses that much shared memory.
    pub fn resident_blocks(&self, shape: Shape) -> Result<u32> {
        Ok(self
            .runtime
            .share
            .resident_blocks(self.loaded.blocks_per_multiprocessor(&shape)?))
    }
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Kernel({})", self.name)
    }
}

/// What a kernel can be given: a [`World`], [`Team`] or [`Context`] for a `Context<>`, a [`Sym`] or
/// [`SymSlice`] for a pointer, and any [`Pod`] value for itself.
pub trait Argument {
    /// What the kernel receives.
    fn bytes(&self) -> Cow<'_, [u8]>;

    /// What the parameter must be.
    fn kind(&self) -> ArgumentKind {
        ArgumentKind::Other
    }

    /// Checks that it belongs to `world`, and gives what must stay until the kernel has ended.
    ///
    /// # Errors
    /// Why the kernel cannot be given it.
    fn check(&self, _world: &Extension) -> Result<Option<Resource>> {
        Ok(None)
    }
}

impl<T: Pod> Argument for T {
    fn bytes(&self) -> Cow<'_, [u8]> {
        bytes_of(self).into()
    }

    fn kind(&self) -> ArgumentKind {
        ArgumentKind::of::<T>()
    }
}

impl<T: Pod> Argument for SymSlice<'_, T> {
    fn bytes(&self) -> Cow<'_, [u8]> {
        bytes_of(&(self.as_ptr() as u64)).to_vec().into()
    }

    fn kind(&self) -> ArgumentKind {
        ArgumentKind::Pointer
    }

    fn check(&self, world: &Extension) -> Result<Option<Resource>> {
        Ok(Some(self.span(&world.0.memory, None)?.allocation))
    }
}

impl<T: Pod> Argument for LocalSlice<'_, T> {
    fn bytes(&self) -> Cow<'_, [u8]> {
        bytes_of(&(self.as_ptr() as u64)).to_vec().into()
    }

    fn kind(&self) -> ArgumentKind {
        ArgumentKind::Pointer
    }

    fn check(&self, world: &Extension) -> Result<Option<Resource>> {
        self.range.check(world)
    }
}

impl<T: Pod> Argument for Sym<T> {
    fn bytes(&self) -> Cow<'_, [u8]> {
        self.all().bytes().into_owned().into()
    }

    fn kind(&self) -> ArgumentKind {
        ArgumentKind::Pointer
    }

    fn check(&self, world: &Extension) -> Result<Option<Resource>> {
        self.all().check(world)
    }
}

impl<I, N> Argument for Context<I, N> {
    fn bytes(&self) -> Cow<'_, [u8]> {
        bytes_of(&self.data(Side::Kernel)).to_vec().into()
    }

    fn check(&self, world: &Extension) -> Result<Option<Resource>> {
        world.check_same(&self.extension(), "context")?;
        Ok(Some(self.team.view().resource()))
    }
}

macro_rules! context_arguments {
    ($($owner:ident),*) => {$(
        impl<I, N> Argument for $owner<I, N> {
            fn bytes(&self) -> Cow<'_, [u8]> {
                (**self).bytes()
            }

            fn check(&self, world: &Extension) -> Result<Option<Resource>> {
                (**self).check(world)
            }
        }
    )*};
}
context_arguments!(World, Team);
