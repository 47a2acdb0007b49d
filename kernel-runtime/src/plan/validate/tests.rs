//! Plants one mistake at a time in the plan of a transposing cast.

use super::super::instruction::{Advance, Instruction, Route, TileCall, TileOperand};
use super::super::{Capacity, Plan, Request, Room, Statement, check, with_plan};
use super::{Array, validate};
use crate::types::program::*;
use crate::types::scratch::{MAX_STACK_SCRATCH, with_stack_scratch};
use crate::types::{Backend, Cpu, Dtype, Layout, Raw, Shape};
use std::string::ToString;
use std::vec::Vec;

const fn stream(operand: u8) -> Stream {
    let access = Access { operand: Some(OperandId(operand)), picks: &[], otherwise: None };
    Stream {
        source: Source::Operand(access),
        frame: FrameId(0),
        is_written: operand == 1,
        field: 0,
    }
}

const ALL_AXES: AxisSet = AxisSet(1 << AxisId::REST.0);

static CAST: Program = Program {
    name: "cast",
    operands: &[
        OperandSpec { name: "x", axes: &[AxisId::REST], joined: 0, whole: None },
        OperandSpec { name: "output", axes: &[AxisId::REST], joined: 0, whole: None },
    ],
    inputs: 1,
    attributes: &[],
    axes: &[],
    output_axes: ALL_AXES,
    indexed: AxisSet(0),
    measured: &[],
    filled: &[],
    picked: &[],
    in_positions: 0,
    lists: &[],
    frames: &[Frame { output_axes: ALL_AXES, context: &[], list: None, is_product: false }],
    streams: &[stream(0), stream(1)],
    intermediates: &[],
    steps: &[Step {
        frame: FrameId(0),
        streams: &[StreamId(0), StreamId(1)],
        ahead: &[],
        needs: &[],
        guard: None,
        only: None,
        fallback: None,
        is_fallback: false,
        can_resume: false,
        kind: StepKind::Map,
    }],
    copy_of: None,
    epilogue: None,
    fold_with_map: None,
    is_simple: true,
    is_stage: false,
    limits: &[],
    pipeline: None,
};

/// The lists of a plan. In each that has two items, the input's is first.
struct Lists {
    arrays: Vec<Array>,
    operands: Vec<TileOperand>,
    statements: Vec<Statement>,
}

/// What validation says of the plan after a change to it.
fn verdict(change: impl Fn(&mut Lists)) -> Result<(), std::string::String> {
    let shape = Shape::new(&[300, 200]).unwrap();
    let raw = |dtype, layout| Raw::new(core::ptr::null_mut(), dtype, layout);
    let request = Request {
        program: &CAST,
        operands: &[
            raw(Dtype::F32, Layout::strided(shape, &[1, 300], 0)),
            raw(Dtype::F16, Layout::dense(shape)),
        ],
        attributes: &[],
        working_type: Dtype::F32,
        cpu: Cpu::choose(Some(Backend::Scalar)).unwrap(),
        region: Default::default(),
        stage_binding: None,
        products: None,
        block_kernels: None,
    };
    let binding = check(&request, crate::plan::PositionCheck::Now).unwrap();
    let limits = (Room::new(MAX_STACK_SCRATCH, MAX_STACK_SCRATCH), Capacity::new(&request, 1));
    let mut verdict = None;
    with_stack_scratch(MAX_STACK_SCRATCH, &mut |mut memory| {
        _ = with_plan(&request, &binding, limits, &mut memory, &mut |plan| {
            let mut lists = Lists {
                arrays: plan.arrays.to_vec(),
                operands: plan.operands.to_vec(),
                statements: plan.statements.to_vec(),
            };
            change(&mut lists);
            let changed = Plan {
                arrays: &lists.arrays,
                operands: &lists.operands,
                statements: &lists.statements,
                ..*plan
            };
            verdict = Some(validate(&changed, &request).map_err(|error| error.to_string()));
            Ok(())
        });
    });
    verdict.expect("the call has a plan")
}

#[track_caller]
fn assert_refused(flaw: &str, change: impl Fn(&mut Lists)) {
    let message = verdict(change).unwrap_err();
    assert!(message.ends_with(flaw), "{message}");
}

#[test]
fn the_plan_as_made_is_valid() {
    assert_eq!(verdict(|_| {}), Ok(()));
}

#[test]
fn an_array_may_not_pass_either_end_of_its_operand() {
    assert_refused("an array leaves its operand", |lists| lists.arrays[0].strides.offset += 1);
    assert_refused("an array leaves its operand", |lists| lists.arrays[1].strides.offset -= 1);
    assert_refused("an array leaves its operand", |lists| lists.arrays[0].strides.by_dim[1] += 1);
}

#[test]
fn two_positions_may_not_write_one_element() {
    assert_refused("an output's elements coincide", |lists| lists.arrays[1].strides.by_dim[0] -= 1);
}

#[test]
fn a_tile_must_fit_its_buffer() {
    assert_refused("a tile leaves its buffer", |lists| {
        if let Route::Staged { buffer, .. } = &mut lists.operands[0].route {
            buffer.bytes /= 2;
        }
    });
    assert_refused("a tile leaves its buffer", |lists| {
        for statement in &mut lists.statements {
            if let Instruction::Loop { advance: Advance::By(len), .. } = &mut statement.instruction
            {
                *len += 32;
            }
        }
    });
}

#[test]
fn a_tile_must_step_as_its_array_does() {
    assert_refused("a tile does not step as its array does", |lists| {
        lists.operands[1].row_step += 1
    });
    assert_refused("a tile does not step as its array does", |lists| {
        lists.operands[0].route = Route::InPlace
    });
}

#[test]
fn rows_and_taps_with_gaps_may_not_be_taken_as_one() {
    let assert_call_refused = |flaw: &str, change: fn(&mut TileCall)| {
        assert_refused(flaw, |lists| {
            for statement in &mut lists.statements {
                if let Instruction::Tile(call) = &mut statement.instruction {
                    change(call);
                }
            }
        })
    };
    assert_call_refused("joined rows do not follow one another", |call| call.joined_rows = 2);
    assert_call_refused("overrun rows do not follow one another", |call| call.overruns_rows = true);
    assert_call_refused("joined taps do not follow one another", |call| {
        call.joined_taps = Some(Default::default())
    });
}
