//! Makes up shapes and attributes that fit a signature.

use super::axes::{AXES, Axes, Dimensions, dimensions, place, spelled_out};
use super::forms::{needed_by, places_of};
use super::values;
use crate::api::kernel::{Compiled, Definition};
use crate::plan::Request as Call;
use crate::simd::CHUNK;
use crate::types::binding::Binding;
use crate::types::order::SPAN;
use crate::types::program::{
    AttributeKind, AxisId, MAX_NAMED_AXES as REST, Node, ProducerKind, Program,
};
use crate::types::random::Random;
use crate::types::{Layout, Raw};
use crate::{Dtype, Error, Format, MAX_RANK, Shape};
use alloc::{vec, vec::Vec};

/// Lengths are halved until a call has no more elements than this.
const MOST_ELEMENTS: usize = 1 << 16;
/// The same for most calls with a `dot`, whose many variants share their microkernels.
const USUAL_PRODUCTS: usize = 1 << 11;

/// How many calls of a kernel with named axes have lengths from [`corner`].
const CORNERS: usize = 24;

/// How often lengths and attributes are drawn, until their formulas and picks allow them.
const DRAWS: usize = 300;
/// If formulas made all of those too large, some more may be as large as the reference can hold.
const LARGE_DRAWS: usize = 10;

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

/// The nodes that the places of scatters need.
fn nodes_in_places(definition: &Definition) -> impl Iterator<Item = &'static Node> {
    let places: Vec<_> = definition.producers.iter().flat_map(places_of).collect();
    definition.body.iter().zip(needed_by(definition, &places)).filter(|own| own.1).map(|own| own.0)
}

/// A bit for each input that a position or a place depends on.
pub(super) fn inputs_in_positions(definition: &Definition) -> u16 {
    let inputs = nodes_in_places(definition).filter_map(|node| match node {
        Node::Load(Some(operand), ..) if operand.index() < definition.program.inputs => {
            Some(1 << operand.0)
        }
        _ => None,
    });
    inputs.fold(definition.program.in_positions, |bits, input| bits | input)
}

/// What a case should exercise.
pub(super) struct Request {
    /// Lengths for axes whose length is free. The others get short ones.
    pub(super) lens: Vec<usize>,
    /// Whether operands are dense, and the first length is that of the innermost free axis.
    pub(super) is_dense: bool,
    /// Whether `..` stands for no axis. Then only the named ones take lengths.
    has_empty_rest: bool,
}

/// The requests that each variant is tried with.
pub(super) fn requests(program: &Program, random: &mut Random) -> Vec<Request> {
    let dense = |lens| Request { lens, is_dense: true, has_empty_rest: false };
    let strided = |lens| Request { lens, is_dense: false, has_empty_rest: false };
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
    if !program.lists.is_empty() || program.pipeline.is_some() {
        requests.extend([
            dense(vec![random.within(1..=40), random.within(65..=200)]),
            dense(vec![random.within(33..=140), random.within(5..=40), random.within(5..=20)]),
            strided(vec![random.within(257..=600), random.within(9..=20)]),
            dense(vec![CHUNK * random.within(4..=40), random.within(14..=20), 1]),
            dense(vec![2 * SPAN + random.within(1..=600), 1, 1]),
        ]);
    }
    let corners = if program.axes.is_empty() { CORNERS / 4 } else { CORNERS };
    requests.extend((0..corners).map(|number| corner(program, number, random)));
    requests
}

/// A request in which any axis may be missing from the plan, be a few elements, or be a chunk.
fn corner(program: &Program, number: usize, random: &mut Random) -> Request {
    const LENS: &[usize] = &[1, 1, 1, 2, 2, 3, 4, 7, 16, CHUNK, CHUNK + 1, 2 * CHUNK];
    let mut lens: Vec<_> = (0..=program.axes.len()).map(|_| random.pick(LENS)).collect();
    if number % 4 == 3 {
        let empty = random.below(lens.len());
        lens[empty] = 0;
    }
    Request { lens, is_dense: !random.one_in(3), has_empty_rest: number.is_multiple_of(2) }
}

/// The shapes of one call, and its attributes.
pub(super) struct Shapes {
    /// The axes and the length of each dimension of each operand.
    pub(super) operands: Vec<Vec<(Vec<usize>, usize)>>,
    pub(super) attributes: Vec<f64>,
    /// The elements that a reduction takes in.
    pub(super) row_len: usize,
    /// The length of the shortest axis that data picks from.
    pub(super) least_picked: usize,
}

impl Shapes {
    /// Some that make a good call, if any are found. Failing that, any that are not too large.
    pub(super) fn search(
        definition: &'static Definition,
        variant: Compiled,
        request: &Request,
        random: &mut Random,
    ) -> Option<Self> {
        let (program, wide, mut last) = (definition.program, variant.machine().wide, None);
        let is_free = program.picked.is_empty()
            && definition.producers.is_empty()
            && program.axes.iter().all(|axis| axis.length.is_none());
        for draw in 0..DRAWS + LARGE_DRAWS {
            if draw == DRAWS && last.is_some() {
                break;
            }
            let Some(shapes) = Self::draw(definition, variant, request, draw, random) else {
                continue;
            };
            if is_free || shapes.are_good(definition, wide) || draw == 0 && random.one_in(8) {
                return Some(shapes);
            }
            last = Some(shapes);
        }
        last
    }

    fn are_good(&self, definition: &Definition, wide: bool) -> bool {
        let program = definition.program;
        let has_enough_to_rank = |binding: Binding| {
            definition.producers.iter().all(|producer| match producer.kind {
                ProducerKind::Top { list, rank, .. } => {
                    binding.len(rank) <= binding.volume_of(list.0)
                }
                _ => true,
            })
        };
        let raw = |shape: &Vec<(_, usize)>| {
            Shape::new(&shape.iter().map(|own| own.1).collect::<Vec<_>>())
                .map(|shape| Raw::new(core::ptr::null_mut(), Dtype::F32, Layout::dense(shape)))
        };
        let working_type = if wide { Dtype::F64 } else { Dtype::F32 };
        let check = |operands: Vec<Raw>| {
            let call = Call {
                program,
                operands: &operands,
                attributes: &self.attributes,
                working_type,
                cpu: crate::types::Cpu::choose(Some(crate::Backend::Scalar))?,
                region: Default::default(),
                stage_binding: None,
                products: None,
                block_kernels: None,
            };
            crate::plan::check(&call, crate::plan::PositionCheck::Now)
        };
        self.operands
            .iter()
            .map(raw)
            .collect::<Result<_, _>>()
            .and_then(check)
            .is_ok_and(has_enough_to_rank)
    }

    fn draw(
        definition: &'static Definition,
        variant: Compiled,
        request: &Request,
        draw: usize,
        random: &mut Random,
    ) -> Option<Self> {
        let (program, wide) = (definition.program, variant.machine().wide);
        let blocks: Vec<_> = variant
            .storages()
            .iter()
            .map(|storage| storage.format().map_or(1, Format::block_len))
            .collect();
        let with_rest = |operand: &usize| program.operands[*operand].has_rest();
        let written = (0..program.operands.len()).filter(with_rest);
        let room = written.map(|i| MAX_RANK + 1 - program.operands[i].dimensions().count()).min();
        let needed = request.lens.len().saturating_sub(program.axes.len());
        let rest_rank = random.pick(&[0, 1, 1, 1, 2, 2, 3]).max(needed).min(room.unwrap_or(0));
        let rest_rank = if request.has_empty_rest { 0 } else { rest_rank };
        let (of_operands, places) = place_axes(program, rest_rank, random);
        let attributes = attributes(definition, &places, random);
        let mut axes = Axes { lens: [1; AXES], of_operands };
        choose_lens(definition, &mut axes, (request, &blocks), draw, random, &|axes| {
            axes.by_formulas(definition, &attributes, wide)
        })?;

        let inputs: Vec<_> = (0..program.inputs).filter(with_rest).collect();
        let whole = inputs.get(random.below(inputs.len())).copied();
        let mut operands = Vec::new();
        for (i, own) in axes.of_operands.iter().enumerate() {
            let mut shape: Vec<_> = own.iter().map(|own| (own.clone(), axes.volume(own))).collect();
            if i < program.inputs && Some(i) != whole && random.one_in(4) {
                let is_placed =
                    |own: &Vec<usize>| own[0] < REST && program.axes[own[0]].placed_by.is_some();
                let absent =
                    if own.iter().any(is_placed) { 0 } else { random.below(rest_rank.max(1)) };
                shape.retain(|(own, _)| own[0] < REST || own[0] >= AXES - rest_rank + absent);
                for (_, len) in shape.iter_mut().filter(|(own, _)| own[0] >= REST) {
                    *len = random.pick(&[1, *len]);
                }
            }
            shape.last().map_or(1, |last| last.1).is_multiple_of(blocks[i]).then_some(())?;
            operands.push(shape);
        }
        let row_len =
            program.lists.first().map_or(1, |list| axes.volume(&spelled_out(list.0, rest_rank)));
        let from_data = program
            .picked
            .iter()
            .flat_map(|access| access.picks)
            .filter(|pick| pick.position.inputs != 0);
        let scattered = definition.producers.iter().flat_map(|producer| match producer.kind {
            ProducerKind::Scatter { places, .. } => places,
            _ => &[],
        });
        let least_picked = from_data
            .filter_map(|pick| pick.axis)
            .chain(scattered.map(|place| place.0))
            .map(|axis| axes.lens[axis.index()])
            .min()
            .unwrap_or(row_len);
        Some(Self { operands, attributes, row_len, least_picked })
    }
}

/// Those that formulas use are small, and often alike, so that many can be right at once.
fn attributes(definition: &Definition, places: &[i64], random: &mut Random) -> Vec<f64> {
    let program = definition.program;
    let formulas = program
        .picked
        .iter()
        .flat_map(|access| access.picks)
        .map(|pick| pick.position)
        .chain(program.axes.iter().filter_map(|axis| axis.length));
    let in_places = nodes_in_places(definition)
        .map(|node| if let Node::Attribute(id) = node { 1 << id.0 } else { 0 });
    let in_formulas = formulas
        .fold(in_places.fold(0, |set, bit| set | bit), |set, formula| set | formula.attributes);
    let small: &[i32] = random.pick(&[
        &[-2, -1, 0, 1, 2, 3, 5, 8, 40][..],
        &[0, 1, 1, 2, 3, 4],
        &[1, 1, 2, 3],
        &[1, 1, 2],
        &[0, 1],
        &[0, 0, 0, 1, 2],
        &[0, 0, 0, 0, 0, 0, 0, 1],
        &[1],
    ]);
    let value = |(i, (spec, &place)): (usize, (&crate::types::program::AttributeSpec, &i64))| {
        let is_small = in_formulas >> i & 1 == 1;
        let float = if is_small {
            f64::from(random.pick(small)) * random.pick(&[1.0, 1.0, 0.5, 0.7])
        } else {
            values::attribute(random)
        };
        match spec.kind {
            AttributeKind::F32 => (float as f32).into(),
            AttributeKind::F64 => float,
            AttributeKind::I32 if !spec.choices.is_empty() => {
                random.below(spec.choices.len()) as f64
            }
            AttributeKind::I32 if is_small => random.pick(small).into(),
            AttributeKind::I32 => {
                let limit = random.pick(&[4, 4, 200, i32::MAX / 2]);
                random.around_zero(limit).into()
            }
            AttributeKind::Bool => random.one_in(2).into(),
            AttributeKind::Axis => place as f64,
        }
    };
    program.attributes.iter().zip(places).enumerate().map(value).collect()
}

/// The axes of each operand in order, and the attributes that put them so.
fn place_axes(
    program: &Program,
    rest_rank: usize,
    random: &mut Random,
) -> (Vec<Dimensions>, Vec<i64>) {
    let mut places = vec![0; program.attributes.len()];
    // Each placed axis, after its distance from the end.
    let mut placed: Vec<(usize, usize)> = Vec::new();
    for (axis, spec) in (0..).zip(program.axes) {
        let Some(attribute) = spec.placed_by else { continue };
        let peers = program
            .operands
            .iter()
            .filter(|spec| spec.axes.contains(&AxisId(axis as u8)) && spec.has_rest());
        let ranks = peers.map(|spec| spec.dimensions().count() - 1 + rest_rank);
        let (Some(lowest), Some(highest)) = (ranks.clone().min(), ranks.max()) else { continue };
        let free: Vec<_> =
            (1..=lowest).filter(|&end| placed.iter().all(|taken| taken.0 != end)).collect();
        let from_end = free.get(random.below(free.len())).copied().unwrap_or(1);
        placed.push((from_end, axis));
        places[attribute.index()] = random.pick(&[0, highest as i64]) - from_end as i64;
    }
    let axes = program.operands.iter().map(|operand| {
        let mut axes = dimensions(operand, rest_rank);
        let moved = placed
            .iter()
            .copied()
            .filter(|(_, axis)| operand.has_rest() && axes.contains(&vec![*axis]))
            .collect();
        place(&mut axes, moved);
        axes
    });
    (axes.collect(), places)
}

/// Gives up if a formula gives no length, or if no choice is small enough.
fn choose_lens(
    definition: &Definition,
    axes: &mut Axes,
    (request, blocks): (&Request, &[usize]),
    draw: usize,
    random: &mut Random,
    formulas: &dyn Fn(&Axes) -> Vec<Option<usize>>,
) -> Option<()> {
    let (program, mut least) = (definition.program, [0; AXES]);
    for node in definition.body {
        let Node::Load(_, picks, None) = node else { continue };
        for &(axis, position) in *picks {
            if let (Some(axis), Node::Constant(_, position)) = (axis, definition.body[position]) {
                least[axis.index()] =
                    least[axis.index()].max((position as usize).saturating_add(1));
            }
        }
    }
    let mut free = Vec::new();
    for &axis in axes.of_operands.iter().flat_map(|own| own.iter().flatten().rev()) {
        if program.axes.get(axis).is_none_or(|spec| spec.fixed.is_none() && spec.length.is_none())
            && !free.contains(&axis)
        {
            free.push(axis);
        }
    }
    if !request.is_dense || free.len() > 4 && random.one_in(2) {
        random.shuffle(&mut free);
    }
    axes.lens.iter_mut().zip(program.axes).for_each(|(len, spec)| *len = spec.fixed.unwrap_or(1));
    // Later draws try longer axes, rounder ones and equal ones.
    let (grain, common) = (
        if draw % 3 == 2 { random.pick(&[2, 3, 4, 6, 8, 16, 32, 64, 256]) } else { 1 },
        (draw % 7 == 6).then(|| random.within(1..=9)),
    );
    for (i, &axis) in free.iter().enumerate() {
        let short = if i < 3 || !program.picked.is_empty() {
            random.pick(&[1, 1, 2, 3, 3, 5])
        } else {
            random.within(1..=2)
        };
        let len = request.lens.get(i).copied().unwrap_or(short)
            + if random.one_in(2) { random.below(draw / 4 + 1) } else { 0 };
        axes.lens[axis] = common
            .unwrap_or(len.next_multiple_of(if random.one_in(2) { grain } else { 1 }))
            .max(least[axis]);
    }
    // The first free axis of a last dimension makes that whole blocks.
    let mut grains = [1; AXES];
    for (own, &block) in
        axes.of_operands.iter().zip(blocks).filter_map(|(own, block)| Some((own.last()?, block)))
    {
        let fixed: usize = own.iter().filter_map(|&axis| program.axes.get(axis)?.fixed).product();
        if let Some(&axis) = own.iter().find(|axis| free.contains(axis)) {
            grains[axis] = (1..=block)
                .map(|times| times * grains[axis])
                .find(|grain| (grain * fixed).is_multiple_of(block))?;
        }
    }
    for &axis in free.iter().filter(|&&axis| grains[axis] != 1) {
        axes.lens[axis] =
            (axes.lens[axis] + grains[axis] * random.below(3)).next_multiple_of(grains[axis]);
        least[axis] = least[axis].max(grains[axis]);
    }
    let is_usual_dot = program.dots().next().is_some()
        && !random.one_in(if program.picked.is_empty() { 5 } else { 2 });
    // The reference is slow at positions, and at the fields of a block.
    let picks = program.picked.iter().map(|access| access.picks.len()).max().unwrap_or(0);
    let block = blocks.iter().max()?.isqrt();
    let most = if is_usual_dot {
        USUAL_PRODUCTS * block
    } else {
        (MOST_ELEMENTS >> picks.saturating_sub(1).min(6)) / block
    };
    let derived: Vec<_> =
        (0..program.axes.len()).filter(|&axis| program.axes[axis].length.is_some()).collect();
    // The last lengths that the formulas allowed, if the reference can hold them.
    let mut allowed = None;
    loop {
        // A formula may use the length that another gives.
        for round in (0..=derived.len()).rev() {
            let (lens, before) = (formulas(axes), axes.lens);
            derived.iter().for_each(|&axis| axes.lens[axis] = lens[axis].unwrap_or(1));
            if round == 0 || axes.lens == before {
                if derived.iter().any(|&axis| lens[axis].is_none()) {
                    axes.lens = allowed.filter(|_| draw >= DRAWS)?;
                    return Some(());
                }
                break;
            }
        }
        let frames = program.frames.iter().map(|frame| {
            let kept = (0..=REST as u8).map(AxisId).filter(|&axis| frame.output_axes.has(axis));
            let listed = frame
                .context
                .iter()
                .chain(&frame.list)
                .flat_map(|&list| program.lists[list].0)
                .copied();
            axes.members(&kept.chain(listed).collect::<Vec<_>>())
        });
        // The frames of a pipeline are in its stages. None has more than all the axes.
        let volume = frames
            .chain(program.pipeline.map(|_| (0..AXES).collect()))
            .chain(axes.of_operands.iter().map(|own| own.concat()))
            .map(|own| {
                own.iter().fold(1, |volume, &axis| axes.lens[axis].max(1).saturating_mul(volume))
            })
            .max()?;
        allowed = Some(axes.lens).filter(|_| volume <= MOST_NUMBERS);
        let can_halve = |axis: &&usize| axes.lens[**axis] / 2 >= least[**axis].max(1);
        match free.iter().filter(can_halve).max_by_key(|&&axis| axes.lens[axis]) {
            Some(&axis) if volume > most => {
                axes.lens[axis] = axes.lens[axis] / 2 / grains[axis] * grains[axis]
            }
            // Other attributes are likely to give shorter axes.
            _ if !derived.is_empty() && draw < DRAWS => {
                return (volume <= MOST_ELEMENTS.min(8 * most)).then_some(());
            }
            _ => return (volume <= MOST_NUMBERS).then_some(()),
        }
    }
}
