use std::process::ExitCode;

use rocshmem::Shape;

const COUNT: usize = 1000;

fn main() -> rocshmem::Result<ExitCode> {
    // Started by hand, the program becomes the launcher of 4 copies of itself.
    if let Some(status) = rocshmem::launch::start_pes(4)? {
        return Ok(status);
    }
    let world = rocshmem::init()?;
    let (me, n_pes) = (world.my_pe(), world.n_pes());

    // SAFETY: the image is what build.rs compiled.
    let kernel = unsafe { world.load(rocshmem::include_image!("ring")) }?.kernel("pass_on")?;
    let inbox = world.alloc::<i32>(COUNT)?;
    let outbox = world.alloc::<i32>(COUNT)?;
    let arrived = world.alloc_zeroed::<u64>(1)?;
    world.write(&outbox, &[me as i32; COUNT])?;

    let stream = world.stream()?;
    let shape = Shape::new(1, 256);
    // SAFETY: these are the kernel's parameters, and both boxes hold COUNT elements.
    unsafe {
        stream.launch_collective(&kernel, shape, &[&world, &inbox, &outbox, &COUNT, &arrived])
    }?;
    stream.synchronize()?;

    let previous = (me + n_pes - 1) % n_pes;
    assert_eq!(world.read(&inbox)?, [previous as i32; COUNT]);
    println!("PE {me} has the numbers of PE {previous}");
    world.finalize()?;
    Ok(ExitCode::SUCCESS)
}
