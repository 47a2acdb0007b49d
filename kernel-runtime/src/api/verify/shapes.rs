//! Makes up shapes that fit a signature.

use super::axes::{AXES, place, spelled_out};
use crate::api::kernel::Definition;
use crate::simd::CHUNK;
use crate::tile::order::SPAN;
use crate::words::program::{AxisId, MAX_NAMED_AXES as REST, Node, Program};
use crate::words::random::Random;
use crate::{Error, MAX_RANK};
use alloc::{vec, vec::Vec};

/// Lengths are halved until a call has no more elements than this.
const MOST_ELEMENTS: usize = 1 << 16;
/// The same for most calls with a `dot`, whose many variants share their microkernels.
const USUAL_PRODUCTS: usize = 1 << 11;

/// The most numbers that the reference holds for one call, at eight bytes each.
const MOST_NUMBERS: usize = 1 << 25;

/// How many calls each variant can have, so that long fixed axes take seconds and no more.
pub(super) fn most_calls(definition: &Definition, variants: usize) -> Result<usize, Error> {
    let fixed = definition.program.axes.iter().filter_map(|axis| axis.fixed);
    let elements = fixed.fold(1, usize::saturating_mul);
    if elements <= MOST_ELEMENTS {
        return Ok(usize::MAX);
    }
    let tables = definition
        .body
        .iter()
        .filter(|node| !matches!(node, Node::Constant(..) | Node::Attribute(_)));
    let calls = MOST_NUMBERS / elements.saturating_mul(tables.count().max(1));
    ensure!(
        calls != 0,
        Overflow,
        "its fixed axes have {} elements, too many to verify; verify it with shorter or free ones",
        elements
    );
    Ok((calls / variants.max(1)).max(1))
}

/// What a case should exercise.
pub(super) struct Request {
    /// Lengths for axes whose length is free. The others get short ones.
    pub(super) lens: Vec<usize>,
    /// Whether operands are dense, and the first length is that of the innermost free axis.
    pub(super) is_dense: bool,
}

/// The requests that each variant is tried with.
pub(super) fn requests(program: &Program, random: &mut Random) -> Vec<Request> {
    let dense = |lens| Request { lens, is_dense: true };
    let strided = |lens| Request { lens, is_dense: false };
    let mut requests = vec![dense(vec![]), strided(vec![0])];
    for tail in 1..=CHUNK {
        requests.push(dense(vec![tail + CHUNK * random.below(4)]));
        requests.push(strided(vec![tail + CHUNK * random.below(2)]));
    }
    requests.extend([
        dense(vec![CHUNK * random.within(1..=3), random.within(2..=9)]),
        dense(vec![random.within(200..=700)]),
        dense(vec![random.within(2048..=2200), 1, 1]),
        dense(vec![random.within(17..=70), random.within(17..=40)]),
        strided(vec![random.within(17..=70), random.within(17..=70)]),
        strided(vec![random.within(200..=700)]),
        strided(vec![random.within(4097..=4500), 1, 1]),
    ]);
    if !program.lists.is_empty() {
        requests.extend([
            dense(vec![random.within(1..=40), random.within(65..=200)]),
            dense(vec![random.within(33..=140), random.within(5..=40), random.within(5..=20)]),
            strided(vec![random.within(257..=600), random.within(9..=20)]),
            dense(vec![CHUNK * random.within(4..=40), random.within(14..=20), 1]),
            dense(vec![2 * SPAN + random.within(1..=600), 1, 1]),
        ]);
    }
    requests
}

/// The shapes of one call.
pub(super) struct Shapes {
    /// The axis and the length of each dimension of each operand.
    pub(super) operands: Vec<Vec<(usize, usize)>>,
    /// The value of each attribute that places an axis.
    pub(super) places: Vec<i64>,
    /// The elements that a reduction takes in.
    pub(super) row_len: usize,
}

impl Shapes {
    pub(super) fn new(
        program: &Program,
        body: &[Node],
        request: &Request,
        random: &mut Random,
    ) -> Self {
        let with_rest = |operand: &usize| program.operands[*operand].has_rest();
        let written = (0..program.operands.len()).filter(with_rest);
        let room = written.map(|i| MAX_RANK + 1 - program.operands[i].axes.len()).min();
        let needed = request.lens.len().saturating_sub(program.axes.len());
        let rest_rank = random.pick(&[0, 1, 1, 1, 2, 2, 3]).max(needed).min(room.unwrap_or(0));
        let (axes, places) = place_axes(program, rest_rank, random);
        let lens = choose_lens(program, body, &axes, request, random);

        let inputs: Vec<_> = (0..program.inputs).filter(with_rest).collect();
        let whole = inputs.get(random.below(inputs.len())).copied();
        let mut operands = Vec::new();
        for (i, axes) in axes.iter().enumerate() {
            let mut shape: Vec<_> = axes.iter().map(|&axis| (axis, lens[axis])).collect();
            if i < program.inputs && Some(i) != whole && random.one_in(4) {
                let is_placed = |axis: usize| axis < REST && program.axes[axis].placed_by.is_some();
                let can_shrink = !axes.iter().copied().any(is_placed);
                let absent = if can_shrink { random.below(rest_rank.max(1)) } else { 0 };
                shape.retain(|&(axis, _)| axis < REST || axis >= AXES - rest_rank + absent);
                for (_, len) in shape.iter_mut().filter(|(axis, _)| *axis >= REST) {
                    *len = random.pick(&[1, *len]);
                }
            }
            operands.push(shape);
        }
        let reduced = program.lists.iter().take(1).flat_map(|list| spelled_out(list.0, rest_rank));
        Self { operands, places, row_len: reduced.map(|axis| lens[axis]).product() }
    }
}

/// The axes of each operand in order, and the attributes that put them so.
fn place_axes(
    program: &Program,
    rest_rank: usize,
    random: &mut Random,
) -> (Vec<Vec<usize>>, Vec<i64>) {
    let mut places = vec![0; program.attributes.len()];
    // Each placed axis, after its distance from the end.
    let mut placed: Vec<(usize, usize)> = Vec::new();
    for (axis, spec) in (0..).zip(program.axes) {
        let Some(attribute) = spec.placed_by else { continue };
        let peers = program
            .operands
            .iter()
            .filter(|spec| spec.axes.contains(&AxisId(axis as u8)) && spec.has_rest());
        let ranks = peers.map(|spec| spec.axes.len() - 1 + rest_rank);
        let (Some(lowest), Some(highest)) = (ranks.clone().min(), ranks.max()) else { continue };
        let free: Vec<_> =
            (1..=lowest).filter(|&end| placed.iter().all(|taken| taken.0 != end)).collect();
        let from_end = free.get(random.below(free.len())).copied().unwrap_or(1);
        placed.push((from_end, axis));
        places[attribute.index()] = random.pick(&[0, highest as i64]) - from_end as i64;
    }
    let axes = program.operands.iter().map(|operand| {
        let mut axes = spelled_out(operand.axes, rest_rank);
        let moved = placed
            .iter()
            .copied()
            .filter(|(_, axis)| operand.has_rest() && axes.contains(axis))
            .collect();
        place(&mut axes, moved);
        axes
    });
    (axes.collect(), places)
}

fn choose_lens(
    program: &Program,
    body: &[Node],
    operands: &[Vec<usize>],
    request: &Request,
    random: &mut Random,
) -> [usize; AXES] {
    let (mut fixed, mut least) = ([None; AXES], [0; AXES]);
    fixed.iter_mut().zip(program.axes).for_each(|(fixed, axis)| *fixed = axis.fixed);
    for node in body {
        let Node::Load(access) = node else { continue };
        for pick in access.picks {
            least[pick.axis.index()] = least[pick.axis.index()].max(pick.offset + 1);
        }
    }
    let mut free = Vec::new();
    for axis in operands.iter().flat_map(|axes| axes.iter().rev()).copied() {
        if fixed[axis].is_none() && !free.contains(&axis) {
            free.push(axis);
        }
    }
    if !request.is_dense {
        random.shuffle(&mut free);
    }
    let mut lens = fixed.map(|len| len.unwrap_or(1));
    for (i, &axis) in free.iter().enumerate() {
        let short = if i < 3 { random.pick(&[1, 1, 2, 3, 3, 5]) } else { random.within(1..=2) };
        lens[axis] = request.lens.get(i).copied().unwrap_or(short).max(least[axis]);
    }
    let is_usual_dot = program.dots().next().is_some() && !random.one_in(5);
    let most = if is_usual_dot { USUAL_PRODUCTS } else { MOST_ELEMENTS };
    while lens.iter().fold(1_usize, |volume, &len| volume.saturating_mul(len)) > most {
        let can_halve = |axis: &&usize| lens[**axis] / 2 >= least[**axis].max(1);
        let Some(&axis) = free.iter().filter(can_halve).max_by_key(|&&axis| lens[axis]) else {
            break;
        };
        lens[axis] /= 2;
    }
    lens
}
