//! Reading what a kernel has written to host memory.

use bytemuck::Pod;

/// Copies a struct that a kernel has released, and reads each word once. A volatile read of the
/// whole struct would do that too, but ThreadSanitizer does not see one.
///
/// # Safety
/// `source` is mapped and aligned.
#[inline]
pub unsafe fn read_released<T: Pod>(source: *const T) -> T {
    const { assert!(align_of::<T>() >= align_of::<u32>()) }
    let mut value = T::zeroed();
    let words: &mut [u32] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut value));
    for (index, word) in words.iter_mut().enumerate() {
        // SAFETY: the word lies in the struct, which is mapped and aligned.
        *word = unsafe { source.cast::<u32>().add(index).read_volatile() };
    }
    value
}
