//! Each split, beside the list of PEs that it should give.

use rocshmem::{Context, Kernel, Shape, Sym};

use super::{COUNTS, IMAGE};
use crate::collectives::cases::{Kind, cases};
use crate::collectives::stage::{Stage, callers};
use crate::harness::{Checked, Pe};

struct Inspector<'a> {
    pe: &'a Pe,
    kernel: Kernel,
    answers: Sym<i32>,
    /// All PEs in reverse.
    mirror: &'a Context,
}

impl Inspector<'_> {
    /// Asks host and device about a team. A PE that has none asks about the invalid team.
    #[track_caller]
    fn expect(&self, team: Option<&Context>, members: &[usize]) -> Checked {
        let (pe, invalid) = (self.pe, self.pe.team_invalid());
        assert_eq!(team.is_some(), members.contains(&pe.me), "{members:?}");
        let (team, members) = team.map_or((&*invalid, &[][..]), |team| (team, members));
        let position = |wanted| members.iter().position(|&member| member == wanted);
        assert_eq!(team.my_pe(), position(pe.me).unwrap_or(usize::MAX));
        assert_eq!(team.n_pes(), members.len());

        let number = |pe: Option<usize>| pe.map_or(-1, |pe| pe as i32);
        let mut expected = vec![i32::from(!members.is_empty()), number(position(pe.me))];
        expected.extend([members.len(), pe.me, pe.n].map(|count| count as i32));
        for asked in [usize::MAX].into_iter().chain(0..=pe.n) {
            let in_world = members.get(asked).copied();
            let translations = [in_world, position(asked), in_world.map(|at| pe.n - 1 - at)];
            let on_host = [(team, &***pe), (pe, team), (team, self.mirror)]
                .map(|(from, to)| from.translate_pe(asked, to));
            assert_eq!(on_host, translations, "PE {asked} of {members:?}");
            expected.extend(translations.map(number));
        }
        let most = pe.n as i32;
        pe.run(
            &self.kernel,
            Shape::new(1, 1),
            &[team, self.mirror, &most, &self.answers],
        )?;
        assert_eq!(
            pe.read(&self.answers)?,
            expected,
            "a kernel's view of {members:?}"
        );
        Ok(())
    }
}

fn strided(inspector: &Inspector, parent: &Context, list: &[usize]) -> Checked {
    let n = list.len();
    let triplets = [
        (0, 1, n),
        (n - 1, -1, n),
        (n / 2, 0, 1),
        (n - 1, isize::MIN, 1),
        (n / 2, 1, n - n / 2),
        (0, 2, n.div_ceil(2)),
        (n - 1, -3, n.div_ceil(3)),
    ];
    for (start, stride, size) in triplets {
        let member = |step| list[start.wrapping_add_signed(step as isize * stride)];
        let team = parent.split_strided(start, stride, size)?;
        inspector.expect(team.as_deref(), &Vec::from_iter((0..size).map(member)))?;
    }
    Ok(())
}

fn grids(inspector: &Inspector, parent: &Context, list: &[usize]) -> Checked {
    for width in [1, 2, 3, list.len(), usize::MAX] {
        let (row, column) = parent.split_2d(width)?;
        let (mut rows, me) = (list.chunks(width), parent.my_pe());
        let own_column = rows.clone().filter_map(|row| row.get(me % width).copied());
        inspector.expect(Some(&column), &Vec::from_iter(own_column))?;
        inspector.expect(Some(&row), rows.nth(me / width).expect("a row"))?;
        row.destroy()?;
    }
    Ok(())
}

fn colours(inspector: &Inspector, parent: &Context, list: &[usize]) -> Checked {
    type Choice = fn(usize) -> (Option<u64>, i64);
    let choices: [Choice; 4] = [
        |_| (None, 0),
        |member| (Some(member as u64 % 2 * u64::MAX), 0),
        |member| (Some(5), [i64::MAX, 0, i64::MIN][member % 3]),
        |member| ((member != 1).then_some(member as u64 / 4), -(member as i64)),
    ];
    for choice in choices {
        let (colour, key) = choice(parent.my_pe());
        let is_chosen = |&member: &usize| colour.is_some() && choice(member).0 == colour;
        let mut members = Vec::from_iter((0..list.len()).filter(is_chosen));
        members.sort_by_key(|&member| choice(member).1);
        let members = Vec::from_iter(members.into_iter().map(|member| list[member]));
        inspector.expect(parent.split_by_colour(colour, key)?.as_deref(), &members)?;
    }
    Ok(())
}

pub fn every_split_matches_a_list(pe: &Pe, stage: &Stage) -> Checked {
    let mirror = pe.split_strided(pe.n - 1, -1, pe.n)?.expect("a member");
    let inspector = Inspector {
        pe,
        kernel: pe.kernel(IMAGE, "describe")?,
        answers: pe.alloc(5 + 3 * (pe.n + 2))?,
        mirror: &mirror,
    };
    let all = Vec::from_iter(0..pe.n);
    inspector.expect(Some(pe), &all)?;
    inspector.expect(None, &[])?;
    let (shared, mut mapped) = (pe.team_shared(), Vec::new());
    for &other in &all {
        mapped.extend(pe.ptr(&inspector.answers, other)?.map(|_| other));
    }
    inspector.expect(Some(&shared), &mapped)?;

    // No stride describes it, and it leaves PE 2 out.
    let key = |member: &usize| (member * 5 + 3) % 8;
    let mut shuffled = Vec::from_iter(all.iter().copied().filter(|&member| member != 2));
    shuffled.sort_by_key(key);
    let listed = pe.split_by_colour((pe.me != 2).then_some(0), key(&pe.me) as i64)?;
    let reversed = Vec::from_iter((0..pe.n).rev());
    for (parent, list) in [
        (Some(&***pe), &all),
        (Some(&*mirror), &reversed),
        (listed.as_deref(), &shuffled),
    ] {
        let Some(parent) = parent else { continue };
        strided(&inspector, parent, list)?;
        grids(&inspector, parent, list)?;
        colours(&inspector, parent, list)?;
    }

    let (row, column) = pe.split_2d(3)?;
    let context = column.create_context()?;
    let teams = [
        listed.as_deref(),
        Some(&*shared),
        Some(&*row),
        Some(&context),
    ];
    for (turn, team) in teams.into_iter().enumerate() {
        let Some(team) = team else { continue };
        let cases = cases(Kind::all(), &COUNTS, team.n_pes());
        for caller in callers(team).into_iter().skip(turn % 2).step_by(2) {
            stage.check::<u16>(team, caller, turn, &cases)?;
        }
    }
    Ok(())
}
