//! Prints a plan for people: its loops, and what runs in each.

use super::array::{ArrayId, Lanes};
use super::dense::Row;
use super::instruction::{
    BodyId, Condition, Instruction, MultiplyCall, Route, TileCall, TileOperand, TileOperands,
};
use super::level::{Level, LevelKind};
use super::{MapStrategy, Plan};
use crate::dot::SideLayout;
use crate::read::nest::{ArrayKind, DimSet, LoopId};
use crate::types::binding::Positions;
use crate::types::error::Listed;
use crate::types::program::{FrameId, Program, Source, StepKind, StreamId};
use alloc::{format, string::String, vec::Vec};
use core::fmt::{self, Formatter};

impl fmt::Display for MapStrategy {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tile => Ok(()),
            Self::Tables { count: 1, .. } => f.write_str(", by a table"),
            Self::Tables { count, .. } => write!(f, ", by {count} tables"),
            Self::Streamed(_) => f.write_str(", stored past the caches"),
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "map one row of {}{}, all in place", self.len, self.strategy)
    }
}

impl Plan<'_> {
    pub(crate) fn print(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.outline.is_empty {
            return writeln!(f, "nothing to write");
        }
        let program = self.binding.program;
        if program.is_stage {
            writeln!(f, "the stage that writes {}:", program.operands[program.inputs].name)?;
        }
        let positions =
            self.binding.region.axes().map(|(axis, Positions { first, step, count })| {
                format!("{count} of `{}` from {first} by {step}", program.axes[axis].name)
            });
        if !self.binding.region.is_whole() {
            writeln!(f, "for {}:", Listed(&positions.collect::<Vec<_>>()))?;
        }
        if self.outline.may_move_bits {
            writeln!(f, "move bits if the parameters agree, or else:")?;
        }
        writeln!(f, "{} bytes of buffers", self.outline.scratch)?;
        Printer { plan: self, program: self.binding.program, out: f }.body(&Level::CALL)
    }
}

struct Printer<'p, 'f> {
    plan: &'p Plan<'p>,
    program: &'static Program,
    out: &'p mut Formatter<'f>,
}

impl Printer<'_, '_> {
    /// Writes a line, indented by the nesting of its level and by `extra` more.
    fn line(&mut self, level: &Level<'_>, extra: usize, text: fmt::Arguments<'_>) -> fmt::Result {
        let indent = 2 * (level.outwards().count() - 1 + extra);
        writeln!(self.out, "{:indent$}{text}", "")
    }

    fn nested(&mut self, level: &Level<'_>, body: BodyId, kind: LevelKind) -> fmt::Result {
        self.body(&Level { outer: Some(level), body, kind })
    }

    fn body(&mut self, level: &Level<'_>) -> fmt::Result {
        let plan = self.plan;
        plan.body(level.body).iter().try_for_each(|statement| match statement.instruction {
            Instruction::Loop { id, advance, sharing, body } => {
                let limits = advance.limits(sharing, plan.outline, plan.products);
                let name = self.loop_name(id);
                let extent = level.extent(plan.nest, id);
                self.line(level, 0, format_args!("for {name} in {extent}, by {}:", limits.0))?;
                self.nested(level, body, level.cut(plan.nest, id, limits, false))
            }
            Instruction::Restart { id, test, body } => {
                let reach = if test.is_some() { ", as far as `only` reaches" } else { "" };
                self.line(level, 0, format_args!("over all of {}{reach}:", self.loop_name(id)))?;
                self.nested(level, body, LevelKind::Restart { id, test })
            }
            Instruction::If { array, condition, body } => {
                let test = if condition == Condition::IsNan { "has a NaN" } else { "is not 0" };
                self.line(level, 0, format_args!("if {} {test}:", self.array_name(array)))?;
                self.nested(level, body, LevelKind::If)
            }
            Instruction::Stage(id) => {
                let name = self.operand_name(&plan.operands[id.index()]);
                self.line(level, 0, format_args!("stage {name}"))
            }
            Instruction::Tile(call) => self.tile(level, call),
            Instruction::Epilogue { body } => {
                self.line(level, 0, format_args!("finish in registers, or else:"))?;
                self.nested(level, body, LevelKind::If)
            }
            Instruction::ReduceAndMap { reduction, map } => {
                self.line(
                    level,
                    0,
                    format_args!("map the results of long rows in registers, or else:"),
                )?;
                self.tile(level, reduction).and_then(|()| self.tile(level, map))
            }
            Instruction::Multiply(call) => self.product(level, call),
            Instruction::MultiplyLanes { call, operands } => {
                let tile = self.tile_text(level, call.frame);
                self.line(level, 0, format_args!("product in each lane, {tile}"))?;
                self.operands(level, operands)
            }
            // These are a few bytes of bookkeeping, or follow from the lines above.
            Instruction::Place { .. }
            | Instruction::Clear { .. }
            | Instruction::ListTaps(_)
            | Instruction::Locate(_)
            | Instruction::WriteBack(_)
            | Instruction::Copy { .. }
            | Instruction::Merge { .. }
            | Instruction::SetIfEmpty { .. } => Ok(()),
        })
    }

    /// The axes of a loop. One that has merged with others stands for them all.
    fn loop_name(&self, id: LoopId) -> String {
        let name = |dim: &crate::read::nest::DimId| {
            let axis = self.plan.nest.axes[dim.index()];
            self.program.axes.get(axis.index()).map_or("..", |spec| spec.name)
        };
        let names: Vec<_> = self.plan.nest.loops[id].dims.iter().map(name).collect();
        format!("[{}]", Listed(&names))
    }

    /// The extent of a frame's tile at a level, and how often each of its positions is computed.
    fn tile_text(&self, level: &Level<'_>, frame: FrameId) -> String {
        let nest = self.plan.nest;
        let tiling = self.plan.tiling(frame);
        let [rows, cols, taps] = tiling.sides().map(|id| level.extent(nest, id));
        let mut text = format!("tiles of {rows} x {cols}");
        if tiling.taps != LoopId::UNIT {
            text += &format!(" over {taps}");
        }
        let is_repeated_by = |inner: &Level<'_>, id: LoopId| {
            let is_restart =
                |kind| matches!(kind, LevelKind::Restart { id: list, .. } if list == id);
            let mut between = level.outwards().take_while(|outer| outer.body != inner.body);
            !tiling.has(id) || between.any(|outer| is_restart(outer.kind))
        };
        let repeats = level.outwards().filter_map(|inner| match (inner.kind, inner.outer) {
            (LevelKind::Loop { id, extent, .. }, Some(outer)) if is_repeated_by(inner, id) => {
                Some(outer.extent(nest, id).div_ceil(extent))
            }
            _ => None,
        });
        match repeats.fold(1, usize::saturating_mul) {
            1 => text,
            times => format!("{text}, each computed {times} times"),
        }
    }

    fn tile(&mut self, level: &Level<'_>, call: TileCall) -> fmt::Result {
        let step = &self.program.steps[call.step];
        let tiling = self.plan.tiling(step.frame);
        let kinds = step.folds().iter().map(|fold| format!("{:?}", fold.kind).to_lowercase());
        let kind = match step.kind {
            StepKind::Fold(_) => format!("reduce ({})", Listed(&kinds.collect::<Vec<_>>())),
            StepKind::Map => format!("map{}", self.plan.outline.strategy),
            _ => "map".into(),
        };
        let direction = match tiling.list {
            LoopId::UNIT => "",
            _ if tiling.is_along() => " along rows",
            _ => " across rows",
        };
        let number = call.step.0;
        let tile = self.tile_text(level, step.frame);
        let joined = match call.joined_rows {
            1 if call.joined_taps.is_some() => ", with each 32 taps joined".into(),
            1 => String::new(),
            rows => format!(", with each {rows} rows joined"),
        };
        self.line(level, 0, format_args!("step {number}: {kind}{direction}, {tile}{joined}"))?;
        // The last operands may be only prefetched, for other steps.
        let operands = self.plan.operands[call.operands.range()].iter().rev();
        let is_prefetched = |operand: &&TileOperand| {
            step.ahead.contains(&operand.stream) && !step.streams.contains(&operand.stream)
        };
        let end = call.operands.end - operands.take_while(is_prefetched).count() as u16;
        self.operands(level, TileOperands { end, ..call.operands })
    }

    fn product(&mut self, level: &Level<'_>, call: MultiplyCall) -> fmt::Result {
        let product = &self.plan.products[call.product.index()];
        let name = product.microkernels.name;
        let kind = product.kind();
        let number = self.program.steps.iter().take_while(|step| step.frame != call.frame).count();
        let tile = self.tile_text(level, call.frame);
        self.line(
            level,
            0,
            format_args!("step {number}: product, {tile}, by the {name} microkernel for {kind}"),
        )?;
        let sides = [("rows", &product.left), ("columns", &product.right)];
        call.sides.into_iter().zip(sides).try_for_each(|(array, (role, form))| {
            let name = self.array_name(array);
            self.line(level, 1, format_args!("{name}: {role}, {}", reading(form)))
        })
    }

    fn operands(&mut self, level: &Level<'_>, operands: TileOperands) -> fmt::Result {
        for operand in &self.plan.operands[operands.range()] {
            let array = self.plan.array(operand.array);
            let route = match operand.route {
                Route::Staged { buffer, .. } => {
                    format!("staged in {} bytes, {}", buffer.bytes, self.why_staged(operand))
                }
                Route::Padded { buffer, .. } => {
                    format!("its lines are padded in {} bytes", buffer.bytes)
                }
                Route::Transposed { buffer, lines, .. } if lines.spacing > 1 => {
                    format!("its lines are widened into {} bytes", buffer.bytes)
                }
                Route::Transposed { buffer, .. } => {
                    format!("its lines are transposed into {} bytes", buffer.bytes)
                }
                _ if array.operand().is_none() => continue,
                _ if array.picks.is_none() => "in place".into(),
                _ if array.has_borders() => "in place, and looked up in its borders".into(),
                _ if array.looked_up == DimSet::default() => "in place, masked at its edges".into(),
                _ => "in place, where it is looked up".into(),
            };
            self.line(level, 1, format_args!("{}: {route}", self.operand_name(operand)))?;
        }
        Ok(())
    }

    fn why_staged(&self, operand: &TileOperand) -> String {
        let array = self.plan.array(operand.array);
        let step = array.step(self.plan.nest, self.plan.tiling_of(operand.stream).cols);
        match (operand.lanes, step) {
            _ if matches!(array.stream.source, Source::Index(_)) => "as it is counted".into(),
            _ if array.strides.format.is_some() => "as it is in blocks".into(),
            _ if matches!(operand.route, Route::Staged { row_copies: 2.., .. }) => {
                "as joined rows repeat it".into()
            }
            (Lanes::Copies, _) => "as it is broadcast".into(),
            _ if array.strides.dtype != operand.dtype => {
                format!("as it is widened from {}", array.strides.dtype)
            }
            _ if array.looked_up != DimSet::default() => "as its positions are looked up".into(),
            _ if array.has_borders() => "as tiles cross its borders".into(),
            (Lanes::Each, Some(step)) if step != 1 => {
                format!("as its stride along a row is {step}")
            }
            _ if operand.dtype.bits() == 4 => "as a row may start within a byte".into(),
            (_, Some(1)) if array.kind != ArrayKind::Elements => {
                "as a row is not whole chunks".into()
            }
            _ => "as its steps are uneven".into(),
        }
    }

    fn operand_name(&self, operand: &TileOperand) -> String {
        let part = ["", "'s scales", "'s zero points"][operand.kind as usize];
        self.stream_name(operand.stream) + part
    }

    fn array_name(&self, id: ArrayId) -> String {
        self.stream_name(self.plan.array(id).id)
    }

    fn stream_name(&self, stream: StreamId) -> String {
        match self.program.streams[stream].source {
            Source::Operand(access) => access
                .operand
                .map_or("a test", |operand| self.program.operands[operand].name)
                .into(),
            Source::Index(axis) => format!("index({})", self.program.axes[axis].name),
            Source::Intermediate(id) => format!("intermediate {}", id.0),
        }
    }
}

/// How a microkernel gets one side of a product.
fn reading(form: &SideLayout) -> &'static str {
    match (form.packing, form.is_direct) {
        (Some(_), _) => "packed",
        (None, true) => "in place",
        (None, false) if form.format.is_some() => "in place, a panel of blocks at a time",
        (None, false) if form.spans.is_some() => {
            "its lines staged, and read by the address of each run"
        }
        (None, false) if form.runs.is_some() => "in place, by the address of each run",
        (None, false) if form.may_leave => "gathered",
        (None, false) => "staged",
    }
}
