//! What the compiler tells the runtime about a kernel that no one program can compute.
//!
//! Such a kernel is a list of *stages*, which pass *stored values* to one another. `docs/architecture.md`
//! describes them.

#![allow(missing_docs, reason = "hidden; the types say what the fields do not")]

use super::Dtype;
use super::program::{AxisId, AxisSet, OperandId};

pub struct Pipeline {
    pub values: &'static [StoredValue],
    pub stages: &'static [Stage],
    /// How many of the first stages compute and check the places of scatters. None writes an output.
    pub checking_stages: usize,
    /// The axes along which the whole call can be cut, with no stage looking across a cut.
    pub independent: AxisSet,
    /// For each output, a bit for each input whose memory it may take.
    pub replaceable: &'static [u16],
}

/// An operand of the kernel, or after those one of the stored values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slot(pub u8);

pub struct StoredValue {
    pub axes: AxisSet,
    /// `None` for the working type.
    pub dtype: Option<Dtype>,
    /// The axis of the scan whose results it is. It then has the start too, as position -1.
    pub scanned: Option<AxisId>,
    pub keeps: Keeps,
    /// An axis of which only the present band is needed.
    pub banded: Option<AxisId>,
    pub order: Order,
    /// An input that it only copies. If that has its dtype and a good order, it is read in place.
    pub copy_of: Option<OperandId>,
    /// An output that only copies these results of a scan. If that has their dtype and a good order, the scan
    /// writes it.
    pub copied_to: Option<OperandId>,
}

/// How many steps of a scan a value holds. Position `t` lies at `t` modulo that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keeps {
    /// All of them, or all those of a band, and at least two.
    All,
    /// The one that is being written, and the one before.
    Two,
    /// Only the latest, which each step replaces.
    One,
}

/// How a value's axes lie in memory. Those that this leaves open follow the kernel's operands.
#[derive(Clone, Copy)]
pub enum Order {
    /// As those of any other value that names these axes, which include its own.
    Like(AxisSet),
    /// Some axes first, and then the others as with `Like`.
    Outermost(&'static [AxisId], AxisSet),
    Innermost(&'static [AxisId]),
}

/// Which positions of a scan's results a stage takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    /// Those that the stage runs over, as for any other operand.
    Present,
    /// The state before the present step.
    Previous,
    /// The state before the first step.
    Start,
    /// The state after the last step.
    Last,
}

/// The program of a stage.
#[derive(Clone, Copy)]
pub struct Unit {
    /// Its place among the stages of a variant's `Machine`.
    pub machine: usize,
    /// Each of its operands.
    pub uses: &'static [(Slot, When)],
}

/// Puts the greatest of a row's elements in order. It is a `static`, so that a program links the code that
/// sorts only if a kernel has `top_over`.
pub struct Selector(pub(crate) unsafe fn(&super::ranking::Ranking<'_>));

pub enum Stage {
    /// A program that is planned as any other.
    Tiled(Unit),
    /// A scan whose step is elementwise. The unit's operands are the parts of the state, then its terms,
    /// and then the parts of the next state. With a `summed` axis, one more operand gets the readout, which is a sum
    /// over that axis. The state then has room for only one step.
    Scan { axis: AxisId, summed: Option<AxisId>, unit: Unit },
    /// Refuses the call if a place is outside its axis.
    Check { place: Slot, axis: AxisId, may_drop: bool },
    /// The updates of a scatter, along `list`. Its unit is like that of a `Scan`.
    Scatter { list: &'static [AxisId], places: &'static [(AxisId, Slot)], unit: Unit },
    /// `top_over`. The operands are what is ranked, the values and the positions.
    Top { list: &'static [AxisId], rank: AxisId, operands: [Slot; 3], select: &'static Selector },
    /// Runs some stages for each position of an axis in turn. Their operands lack that axis.
    Steps(AxisId, &'static [Stage]),
    /// Runs some stages for each band of an axis in turn.
    Bands(AxisId, &'static [Stage]),
}

/// Visits each of some stages, and those within them.
pub(crate) fn each_stage(stages: &'static [Stage], visit: &mut dyn FnMut(&'static Stage)) {
    for stage in stages {
        visit(stage);
        if let Stage::Steps(_, within) | Stage::Bands(_, within) = stage {
            each_stage(within, visit);
        }
    }
}
