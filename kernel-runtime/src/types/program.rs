//! What the compiler tells the runtime about a kernel: its signature, and a list of steps.
//!
//! `docs/architecture.md` defines step, frame, stream and intermediate.

#![allow(missing_docs, reason = "hidden; the types say what the fields do not")]

use super::exact::{Exact, Scope};
use super::pipeline::Pipeline;
use super::{Dtype, Error};
use core::ops::Index;
pub use kernelsmith_common::limits::{
    MAX_ATTRIBUTES, MAX_EPILOGUE_OPS, MAX_FORMULA_NODES, MAX_FRAMES, MAX_NAMED_AXES, MAX_OPERANDS,
    MAX_STORED_VALUES,
};
pub use kernelsmith_common::{AttributeKind, EpilogueFunction, Function, Reduction};

/// Defines the number of an item in a list, which can index no other list.
macro_rules! ids {
    ($($id:ident($number:ty) of $item:ty;)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $id(pub $number);

        impl $id {
            #[inline(always)]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl Index<$id> for [$item] {
            type Output = $item;

            #[inline(always)]
            fn index(&self, id: $id) -> &$item {
                &self[id.index()]
            }
        }
    )*};
}

ids! {
    AxisId(u8) of AxisSpec;
    OperandId(u8) of OperandSpec;
    AttributeId(u8) of AttributeSpec;
    ListId(u8) of List;
    FrameId(u8) of Frame;
    StreamId(u8) of Stream;
    IntermediateId(u8) of Intermediate;
    StepId(u8) of Step;
    NodeId(u16) of Node;
}

impl AxisId {
    /// `..` in a signature. Once shapes are known, it is as many axes as its rank.
    pub const REST: Self = Self(MAX_NAMED_AXES as u8);

    #[inline]
    pub(crate) fn is_named(self) -> bool {
        self.0 < Self::REST.0
    }
}

/// A bit for each named axis, and one for `..`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct AxisSet(pub u32);

impl AxisSet {
    #[inline]
    pub(crate) fn of(axes: &[AxisId]) -> Self {
        Self(axes.iter().fold(0, |set, axis| set | 1 << axis.0.min(AxisId::REST.0)))
    }

    #[inline]
    pub(crate) fn has(self, axis: AxisId) -> bool {
        self.0 >> axis.0.min(AxisId::REST.0) & 1 == 1
    }
}

pub struct Program {
    pub name: &'static str,
    /// The inputs, then the outputs.
    pub operands: &'static [OperandSpec],
    pub inputs: usize,
    pub attributes: &'static [AttributeSpec],
    pub axes: &'static [AxisSpec],
    /// The axes that every output has, and that the outermost loops run over.
    pub output_axes: AxisSet,
    /// The axes whose positions are held as `i32`.
    pub indexed: AxisSet,
    /// The axes whose lengths are numbers of the body, which follow the attributes.
    pub measured: &'static [AxisId],
    /// The lists that a maximum or its kin needs an element of.
    pub filled: &'static [List],
    /// Every access with picks, whether or not a result needs it.
    pub picked: &'static [Access],
    /// A bit for each input that a position depends on.
    pub in_positions: u16,
    pub lists: &'static [List],
    pub frames: &'static [Frame],
    pub streams: &'static [Stream],
    pub intermediates: &'static [Intermediate],
    /// Each needs only those before it.
    pub steps: &'static [Step],
    /// The stream that the whole body is, if it is an operand's with no `else`.
    pub copy_of: Option<StreamId>,
    /// The last step, if it is so simple that the product before it can do its work.
    pub epilogue: Option<SimpleEpilogue>,
    /// A reduction whose tile function across rows can also do the work of the last step.
    pub fold_with_map: Option<StepId>,
    /// Whether the program is one map, whose streams are its operands, in order, with only `..`.
    pub is_simple: bool,
    /// Whether it is one stage of a kernel.
    pub is_stage: bool,
    /// Conditions on lengths and attributes, under which its integer lanes hold every whole number.
    pub limits: &'static [&'static Formula],
    /// With one, the program has no steps. It gives the signature, and what to check before the stages run.
    pub pipeline: Option<&'static Pipeline>,
}

/// A map that takes the results of the product before it through a chain of operations, to one output.
#[derive(Clone, Copy)]
pub struct SimpleEpilogue {
    /// Each takes the value so far as its first argument, and has this second one.
    pub ops: &'static [(EpilogueFunction, EpilogueArgument)],
    pub output: StreamId,
}

impl SimpleEpilogue {
    /// The streams of the operands that it reads and writes.
    pub(crate) fn streams(self) -> impl Iterator<Item = StreamId> {
        let arguments = self.ops.iter().filter_map(|&(_, argument)| match argument {
            EpilogueArgument::Stream(stream) => Some(stream),
            EpilogueArgument::Constant(_) => None,
        });
        arguments.chain([self.output])
    }
}

#[derive(Clone, Copy)]
pub enum EpilogueArgument {
    Constant(f32),
    Stream(StreamId),
}

pub struct OperandSpec {
    pub name: &'static str,
    pub axes: &'static [AxisId],
    /// A bit for each of those that shares a dimension with the one before it.
    pub joined: u32,
    /// Its dtype, if that is the same plain integer in every variant of the program.
    pub whole: Option<Dtype>,
}

impl OperandSpec {
    #[inline]
    pub(crate) fn has_rest(&self) -> bool {
        self.axes.contains(&AxisId::REST)
    }

    /// The axes of each dimension, with `..` as one.
    #[inline]
    pub(crate) fn dimensions(&self) -> impl Iterator<Item = &'static [AxisId]> + Clone + use<> {
        let (mut axes, mut joined) = (self.axes, self.joined);
        core::iter::from_fn(move || {
            let count = 1 + (joined >> 1).trailing_ones();
            joined >>= count;
            axes.split_off(..count as usize)
        })
    }
}

/// One number of the attributes.
pub struct AttributeSpec {
    pub name: &'static str,
    pub kind: AttributeKind,
    /// Its place in an array, and the length of that.
    pub element: Option<(u8, u8)>,
    /// For an `enum`, the names whose place it holds.
    pub choices: &'static [&'static str],
}

impl AttributeSpec {
    /// Displays as `name = value`.
    pub(crate) fn showing(&self, value: f64) -> impl core::fmt::Display {
        struct Shown(&'static str, Option<(u8, u8)>, f64);
        impl core::fmt::Display for Shown {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match *self {
                    Self(name, Some((i, _)), value) => write!(f, "{name}[{i}] = {value}"),
                    Self(name, None, value) => write!(f, "{name} = {value}"),
                }
            }
        }
        Shown(self.name, self.element, value)
    }
}

pub struct AxisSpec {
    pub name: &'static str,
    pub fixed: Option<usize>,
    /// The attribute that says where the axis sits.
    pub placed_by: Option<AttributeId>,
    pub length: Option<&'static Formula>,
}

/// A position, a length or an `else`, computed one number at a time.
pub struct Formula {
    pub function: fn(&Scope<'_>) -> Exact,
    /// The axes that it varies along.
    pub axes: AxisSet,
    /// The axes whose lengths it uses.
    pub lens: AxisSet,
    /// A bit for each attribute that it uses.
    pub attributes: u64,
    /// A bit for each input that it reads.
    pub inputs: u16,
    /// Whether it is a whole number plus a whole multiple of each of its axes.
    pub is_linear: bool,
    /// For any other position: its operations, of which the last is its value. There are none if it
    /// has one that only the function can compute, or more than [`MAX_FORMULA_NODES`].
    pub nodes: &'static [Node],
}

/// Axes that run as one loop, in the order written, the last fastest.
#[derive(Clone, Copy)]
pub struct List(pub &'static [AxisId]);

/// The positions that some steps run over.
#[derive(Clone, Copy)]
pub struct Frame {
    /// Those of the program's output axes that it has.
    pub output_axes: AxisSet,
    /// The lists of later steps that its results vary along. An axis belongs to the last that has it.
    pub context: &'static [ListId],
    /// The list that it folds, sums or writes outputs along.
    pub list: Option<ListId>,
    pub is_product: bool,
}

/// An element for each position of a frame.
#[derive(Clone, Copy)]
pub struct Access {
    /// Without one, only whether the picks are inside counts.
    pub operand: Option<OperandId>,
    /// Any other axis of the operand is at the frame's position along it.
    pub picks: &'static [Pick],
    /// What it gives outside. Without that, a position outside is an error.
    pub otherwise: Option<&'static Formula>,
}

impl Access {
    /// Whether its positions follow from shapes and attributes alone.
    pub(crate) fn is_known_when_planned(&self) -> bool {
        self.picks.iter().all(|pick| pick.position.inputs == 0)
    }
}

pub struct Pick {
    /// Without one, every whole position from 0 up is inside.
    pub axis: Option<AxisId>,
    pub position: &'static Formula,
}

/// What the steps of one frame read or write through one pointer.
pub struct Stream {
    pub source: Source,
    pub frame: FrameId,
    pub is_written: bool,
    /// For an output in a format, the field that it writes.
    pub field: u8,
}

#[derive(Clone, Copy)]
pub enum Source {
    Operand(Access),
    /// The position along an axis, as `i32`.
    Index(AxisId),
    Intermediate(IntermediateId),
}

impl Source {
    #[inline]
    pub(crate) fn operand(self) -> Option<OperandId> {
        if let Self::Operand(access) = self { access.operand } else { None }
    }
}

/// What a step leaves in scratch for later ones.
pub struct Intermediate {
    pub step: StepId,
    /// The stream that writes it.
    pub writer: StreamId,
    /// Whether it has a number for each position of the step's list too.
    pub has_list: bool,
    /// `None` for the working type.
    pub dtype: Option<Dtype>,
}

pub struct Step {
    pub frame: FrameId,
    pub streams: &'static [StreamId],
    /// Streams of its frame that it prefetches for other steps.
    pub ahead: &'static [StreamId],
    /// The intermediates that it reads, the latest first.
    pub needs: &'static [IntermediateId],
    /// An intermediate that is 0 wherever this step's results have no use.
    pub guard: Option<IntermediateId>,
    /// A stream outside of which the positions of its list have no effect.
    pub only: Option<StreamId>,
    /// For a product, the intermediate of an earlier one, whose results replace any NaN among its own.
    pub fallback: Option<IntermediateId>,
    /// Whether it is such an earlier one, which seldom runs.
    pub is_fallback: bool,
    /// Whether it is a sum whose function across rows can go on from earlier results.
    pub can_resume: bool,
    pub kind: StepKind,
}

pub type StepKind = kernelsmith_common::StepKind<&'static [Fold], StreamId>;

pub struct Fold {
    pub kind: Reduction,
    /// For a position, the stream after this one holds the extreme.
    pub result: StreamId,
    /// Whether it is in integer lanes.
    pub is_whole: bool,
}

/// An operation of the body as written. Its arguments are earlier nodes.
#[derive(Clone, Copy)]
pub enum Node {
    /// In both working types.
    Constant(f32, f64),
    /// A literal that `f64` would round.
    Integer(&'static i128),
    /// An operand, each picked axis with its position, and any `else`. See [`Access`].
    Load(Option<OperandId>, &'static [(Option<AxisId>, NodeId)], Option<NodeId>),
    Attribute(AttributeId),
    Len(AxisId),
    Index(AxisId),
    Apply(Function, &'static [NodeId]),
    As(Dtype, NodeId),
    Reduce(Reduction, List, NodeId),
    Dot(List, [NodeId; 2]),
}

/// A `scan`, a `scatter` or a `top_over` of the body as written. Nodes load its states and its results as
/// operands, whose ids follow those of the kernel's own.
pub struct Producer {
    pub kind: ProducerKind,
    pub parts: &'static [Part],
}

#[derive(Clone, Copy)]
pub enum ProducerKind {
    /// No result needs it.
    Unused,
    Scan(AxisId),
    /// With an `output`, each new element gets that one's store.
    Scatter {
        list: List,
        kept: Option<NodeId>,
        places: &'static [(AxisId, NodeId)],
        output: Option<OperandId>,
    },
    Top {
        list: List,
        rank: AxisId,
        positions: OperandId,
    },
}

pub struct Part {
    pub result: OperandId,
    /// The next state, the new element, or what is ranked.
    pub value: NodeId,
    /// The state that a step starts from, and its first value.
    pub carried: Option<(OperandId, NodeId)>,
}

impl Program {
    pub(crate) fn outputs(&self) -> usize {
        self.operands.len() - self.inputs
    }

    pub(crate) fn check_counts(&self, inputs: usize, outputs: usize) -> Result<(), Error> {
        ensure!(
            inputs == self.inputs,
            Unsupported,
            "it takes {} inputs, not {}",
            self.inputs,
            inputs
        );
        ensure!(
            outputs == self.outputs(),
            Unsupported,
            "it has {} outputs, not {}",
            self.outputs(),
            outputs
        );
        Ok(())
    }

    pub(crate) fn folds(&self) -> impl Iterator<Item = (&'static Fold, FrameId)> + use<> {
        self.steps.iter().flat_map(|step| step.folds().iter().map(|fold| (fold, step.frame)))
    }

    #[inline]
    pub(crate) fn stream_ids(&self) -> impl Iterator<Item = StreamId> + use<> {
        (0..self.streams.len() as u8).map(StreamId)
    }

    #[inline]
    pub(crate) fn frame_ids(&self) -> impl Iterator<Item = FrameId> + use<> {
        (0..self.frames.len() as u8).map(FrameId)
    }

    #[inline]
    pub(crate) fn steps_in(
        &self,
        frame: FrameId,
    ) -> impl Iterator<Item = &'static Step> + Clone + use<> {
        self.steps.iter().filter(move |step| step.frame == frame)
    }

    /// The input that the whole body is, but for any picks.
    #[inline]
    pub(crate) fn copied(&self) -> Option<usize> {
        Some(self.streams[self.copy_of?].source.operand()?.index())
    }

    /// Whether just one stream writes to the outputs. An unrolled axis or a format gives one output
    /// several.
    pub(crate) fn has_one_store(&self) -> bool {
        let is_store = |stream: &&Stream| stream.is_written && stream.source.operand().is_some();
        self.streams.iter().filter(is_store).count() == 1
    }

    /// The streams of the operands of each `dot`, and its frame.
    pub(crate) fn dots(&self) -> impl Iterator<Item = ([StreamId; 2], FrameId)> + Clone + use<> {
        self.steps.iter().filter_map(|step| match step.kind {
            StepKind::Product([left, right, _]) => Some(([left, right], step.frame)),
            _ => None,
        })
    }

    #[inline]
    pub(crate) fn access(&self, stream: StreamId) -> Option<Access> {
        if let Source::Operand(access) = self.streams[stream].source { Some(access) } else { None }
    }

    #[inline]
    pub(crate) fn intermediate_of(&self, stream: StreamId) -> Option<IntermediateId> {
        if let Source::Intermediate(intermediate) = self.streams[stream].source {
            Some(intermediate)
        } else {
            None
        }
    }

    pub(crate) fn streams_of(&self, operand: usize) -> impl Iterator<Item = StreamId> {
        self.stream_ids()
            .filter(move |&id| self.streams[id].source.operand() == Some(OperandId(operand as u8)))
    }

    /// The operand to blame for an axis: the first that has it, or else the first output.
    pub(crate) fn owner(&self, axis: AxisId) -> &'static OperandSpec {
        let written = if axis.is_named() { axis } else { AxisId::REST };
        self.operands
            .iter()
            .find(|spec| spec.axes.contains(&written))
            .unwrap_or(&self.operands[self.inputs])
    }
}

impl Program {
    /// The intermediates that a step leaves.
    pub(crate) fn intermediates_of(
        &self,
        step: StepId,
    ) -> impl Iterator<Item = IntermediateId> + use<> {
        let all = (0..).map(IntermediateId).zip(self.intermediates);
        all.filter(move |(_, own)| own.step == step).map(|(id, _)| id)
    }

    /// Whether a step runs once for each block of the outputs, before any of that is written.
    pub(crate) fn runs_for_each_block(&self, step: &Step) -> bool {
        let frame = &self.frames[step.frame];
        let gives_results = match step.kind {
            StepKind::Map => false,
            StepKind::Share => frame.list.is_none(),
            StepKind::Fold(_) | StepKind::Product(_) => !step.is_fallback,
        };
        gives_results && frame.context.is_empty()
    }

    /// Whether the step that leaves an intermediate would run again for another reader, unless it is
    /// stored for all of its lists. That goes too for what a reduction's terms can take the place of.
    pub(crate) fn is_read_twice(&self, id: IntermediateId) -> bool {
        let writer = self.intermediates[id].step;
        let leaves_terms = |step: &Step| {
            !step.folds().is_empty() && step.streams.iter().any(|&own| self.streams[own].is_written)
        };
        let mut readers = self.steps[writer.index()..].iter().filter(|reader| {
            !reader.is_fallback && reader.reads().any(|own| self.intermediates[own].step == writer)
        });
        let step = &self.steps[writer];
        readers.clone().count() > 1
            || leaves_terms(step)
            || self.frames[step.frame].is_product && readers.any(leaves_terms)
    }
}

impl Fold {
    /// Whether it is a sum whose order matters, which gives a result for each run of terms.
    pub(crate) fn has_runs(&self) -> bool {
        self.kind == Reduction::Sum && !self.is_whole
    }

    /// The stream of its results, and for a position that of the extreme too.
    pub(crate) fn streams(&self) -> impl Iterator<Item = StreamId> + use<> {
        (self.result.0..=self.result.0 + u8::from(self.kind.gives_position())).map(StreamId)
    }
}

impl Step {
    /// The intermediates that it needs, its guard and its fallback.
    #[inline]
    pub(crate) fn reads(&self) -> impl Iterator<Item = IntermediateId> + use<> {
        self.needs.iter().copied().chain(self.guard).chain(self.fallback)
    }

    #[inline]
    pub(crate) fn folds(&self) -> &'static [Fold] {
        if let StepKind::Fold(folds) = self.kind { folds } else { &[] }
    }
}
