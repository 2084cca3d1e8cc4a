//! The everyday language of CUDA and HIP, and the kinds of a launch's arguments.

use rocshmem::{Argument, Image, Shape, include_image};
use rstest::rstest;

use crate::harness::{Checked, Job, Pe, assert_refused};

const IMAGE: Image = include_image!("language");
const WARPS: Image = include_image!("warps");

/// On the CPU, once with each width of wave.
fn on_one_pe(body: impl FnOnce(&Pe) -> Checked) {
    Job::on([1, 1]).run(body);
}

fn run(pe: &Pe, name: &str, shape: Shape, arguments: &[&dyn Argument]) -> Checked {
    pe.run(&pe.kernel(IMAGE, name)?, shape, arguments)
}

#[rstest]
#[case::votes("votes")]
#[case::barriers("barriers")]
#[case::extern_shared("extern_shared")]
#[case::own_loops("own_loops")]
fn threads_work_together(#[case] kernel: &str) {
    on_one_pe(|pe| run(pe, kernel, Shape::new(2, 128).with_shared_bytes(512), &[]));
}

#[test]
fn shuffles() {
    on_one_pe(|pe| {
        run(
            pe,
            "shuffles",
            Shape::new(2, 128),
            &[&pe.device().wave_size],
        )
    });
}

#[test]
fn atomics_on_global_and_shared_memory() {
    on_one_pe(|pe| {
        let (totals, finished) = (pe.alloc_zeroed::<u64>(6)?, pe.alloc_zeroed::<u32>(1)?);
        run(pe, "atomics", Shape::new(5, 100), &[&totals, &finished])?;
        assert_eq!(pe.read(&finished)?, [5]);
        Ok(())
    });
}

#[test]
fn vectors() {
    Job::exactly(1).run(|pe| {
        let cells = pe.alloc_zeroed::<f32>(8)?;
        run(pe, "vectors", Shape::new_3d([1; 3], [4, 2, 1]), &[&cells])?;
        assert_eq!(pe.read(&cells)?[4..], [1.0, 2.0, 3.0, 4.0]);
        Ok(())
    });
}

#[test]
fn half_and_bfloat16() {
    Job::exactly(1).run(|pe| run(pe, "narrow_floats", Shape::new(1, 1), &[&1_f32]));
}

#[test]
fn math_bit_and_cast_intrinsics() {
    Job::exactly(1).run(|pe| {
        run(pe, "numbers", Shape::new(1, 1), &[&1])?;
        if pe.device().backend == rocshmem::Backend::Hip {
            return Ok(());
        }
        run(pe, "library_calls", Shape::new(1, 1), &[&1_f32])
    });
}

#[test]
fn source_for_cudas_warps_gets_waves_of_32() {
    on_one_pe(|pe| {
        if pe.is_gpu() && pe.device().wave_size == 64 {
            // SAFETY: the image comes from the build script.
            assert_refused(unsafe { pe.load(WARPS) }, &["needs waves of 32"]);
            return Ok(());
        }
        pe.run(&pe.kernel(WARPS, "block_sum")?, Shape::new(2, 256), &[])?;
        let (count, kept) = (pe.alloc_zeroed::<u32>(1)?, pe.alloc_zeroed::<u32>(100)?);
        let kernel = pe.kernel(WARPS, "keep_multiples_of_3")?;
        pe.run(&kernel, Shape::new(3, 100), &[&count, &kept])?;
        let mut kept = pe.read(&kept)?;
        kept.sort_unstable();
        assert_eq!(kept, Vec::from_iter((0..300).step_by(3)));
        Ok(())
    });
}

#[test]
fn a_source_keeps_its_own_definitions() {
    Job::exactly(1).run(|pe| {
        let total = pe.alloc_zeroed::<i32>(1)?;
        let kernel = pe.kernel(include_image!("own_names"), "count")?;
        pe.run(&kernel, Shape::new(2, 5), &[&total])?;
        assert_eq!(pe.read(&total)?, [30]);
        Ok(())
    });
}

#[test]
fn an_argument_of_the_wrong_kind_is_refused() {
    Job::exactly(1).run(|pe| {
        let cells = pe.alloc_zeroed::<f32>(8)?;
        let start = |name, argument: &dyn Argument| -> Checked<_> {
            let (kernel, shape) = (pe.kernel(IMAGE, name)?, Shape::new_3d([1; 3], [4, 2, 1]));
            Ok(pe.start(&pe.stream, &kernel, shape, &[argument]))
        };
        let (pointer, integer, float) = ("a pointer", "an integer", "a floating-point number");
        let mistakes: [(_, &dyn Argument, _, _); 4] = [
            ("narrow_floats", &1, integer, float),
            ("numbers", &1_f32, float, integer),
            ("numbers", &cells, pointer, integer),
            ("vectors", &1_f64, float, pointer),
        ];
        for (name, argument, given, wanted) in mistakes {
            let problem = format!("argument 3 of 3 is {given}, but its parameter is {wanted}");
            assert_refused(start(name, argument)?, &[name, &problem]);
        }
        start("vectors", &(cells.as_ptr() as u64))??;
        pe.finish(&pe.stream, "an address as an integer")
    });
}
