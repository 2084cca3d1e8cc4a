//! usage: `overrun debug|sanitized INDEX [freed]`
//!
//! A kernel stores at that index of an allocation of 25 elements, which may have been freed.

use rocshmem::{Shape, include_image};

fn main() -> anyhow::Result<()> {
    let arguments = Vec::from_iter(std::env::args());
    let image = match &*arguments[1] {
        "debug" => include_image!("debug"),
        _ => include_image!("sanitized"),
    };
    let index: i32 = arguments[2].parse()?;
    let world = rocshmem::init()?;
    let (mut cells, inbox) = (world.alloc::<i32>(25)?, world.alloc::<i32>(24)?);
    let (address, stream) = (cells.as_ptr() as u64, world.stream()?);
    if arguments.len() > 3 {
        world.realloc(&mut cells, 0)?;
    }
    // SAFETY: the image is our build script's output, and these are the kernel's parameters. An
    // index that is out of range stays inside the heap.
    unsafe {
        let kernel = world.load(image)?.kernel("store")?;
        stream.launch(
            &kernel,
            Shape::new(1, 8),
            &[&world, &address, &inbox, &index],
        )?;
    }
    stream.synchronize()?;
    print!("{}", std::fs::read_to_string("/proc/self/maps")?);
    Ok(world.finalize()?)
}
