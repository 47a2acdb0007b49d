//! Prints a plan for people.

use super::dense::Row;
use super::feed::{Feed, Lanes};
use super::{Geometry, Plan, Way};
use crate::dot::Form;
use crate::read::nest::{Array, LoopId};
use crate::words::error::Listed;
use crate::words::program::{Program, Source, Step, StepKind, StreamId};
use alloc::{format, string::String, vec::Vec};
use core::fmt::{self, Formatter};

impl fmt::Display for Way {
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
        writeln!(f, "map one row of {}{}, all in place", self.len, self.way)
    }
}

impl Plan<'_> {
    pub(crate) fn print(&self, program: &Program, f: &mut Formatter<'_>) -> fmt::Result {
        if self.outline.is_empty {
            return writeln!(f, "nothing to write");
        }
        if self.outline.may_move_bits {
            writeln!(f, "move bits if the parameters agree, or else:")?;
        }
        let loops: Vec<_> = self.outline.kept.iter().map(|&id| self.describe(id)).collect();
        let loops = if loops.is_empty() { "one position".into() } else { loops.join(", then ") };
        writeln!(f, "for {loops}; {} bytes of scratch", self.outline.scratch)?;
        let mut products = self.products.iter();
        for step in program.steps {
            let Geometry { rows, cols, taps } = self.geometry(step.frame);
            let piece = |id: LoopId| self.nest.loops[id].piece;
            let tile = format!("tiles of {} x {}", piece(rows), piece(cols));
            let list = program.frames[step.frame].list().map(super::loop_of);
            let over = match list {
                Some(list) if list == taps => format!(" across rows, over {}", self.describe(list)),
                Some(list) => format!(" along rows of {}", self.describe(list)),
                None if matches!(step.kind, StepKind::Share) => " of what rows share".into(),
                None => format!("{}", self.outline.way),
            };
            match (
                &step.kind,
                matches!(step.kind, StepKind::Product(_)).then(|| products.next()).flatten(),
            ) {
                (&StepKind::Product([left, right, _]), Some((product, is_swapped))) => {
                    let (name, kind) = (product.microkernels.name, product.kind());
                    writeln!(
                        f,
                        "  product over {}, {tile}, by the {name} microkernel for {kind}",
                        self.describe(taps)
                    )?;
                    let (left, right) = if *is_swapped { (right, left) } else { (left, right) };
                    writeln!(
                        f,
                        "    {}: rows, {}",
                        name_of(program, left),
                        reading(&product.left)
                    )?;
                    writeln!(
                        f,
                        "    {}: columns, {}",
                        name_of(program, right),
                        reading(&product.right)
                    )?;
                    continue;
                }
                (StepKind::Fold(folds), _) => {
                    let kinds: Vec<_> = folds
                        .iter()
                        .map(|fold| format!("{:?}", fold.kind).to_lowercase())
                        .collect();
                    writeln!(f, "  fold ({}){over}, {tile}", Listed(&kinds))?;
                }
                _ => writeln!(f, "  map{over}, {tile}")?,
            }
            self.print_feeds(program, step, f)?;
        }
        Ok(())
    }

    /// A loop's dims, and its pieces if it has several.
    fn describe(&self, id: LoopId) -> String {
        let own = &self.nest.loops[id];
        let lens: Vec<_> =
            own.dims.iter().map(|dim| format!("{}", self.nest.lens[dim.index()])).collect();
        let lens = if lens.is_empty() { "1".into() } else { lens.join(" x ") };
        if own.piece >= own.len { lens } else { format!("{lens} by {}", own.piece) }
    }

    fn print_feeds(&self, program: &Program, step: &Step, f: &mut Formatter<'_>) -> fmt::Result {
        let feeds = step.streams.iter().flat_map(|&stream| &self.feeds[self.feeds_of(stream)]);
        for feed in feeds.filter(|feed| feed.is_staged || !feed.is_temp()) {
            let array = ["", "'s scales", "'s zero points"][feed.array as usize];
            write!(f, "    {}{array}: ", name_of(program, feed.id))?;
            match feed.is_staged {
                true => {
                    writeln!(f, "staged in {} bytes, {}", feed.buffer.bytes, self.why_staged(feed))?
                }
                false => writeln!(f, "in place")?,
            }
        }
        Ok(())
    }

    fn why_staged(&self, feed: &Feed) -> String {
        let step = feed.walk.step(self.nest, self.geometry(feed.stream.frame).cols);
        match (feed.lanes, step) {
            _ if matches!(feed.source, Source::Index(_)) => "as it is counted".into(),
            (Lanes::Copies, _) => "as it is broadcast".into(),
            _ if feed.walk.dtype != feed.dtype() => {
                format!("as it is widened from {}", feed.walk.dtype)
            }
            (Lanes::Each, Some(step)) if step != 1 => {
                format!("as its stride along a row is {step}")
            }
            _ if feed.walk.dtype.bits() == 4 => "as a row may start within a byte".into(),
            (_, Some(1)) if feed.array != Array::Elements => "as a row is not whole chunks".into(),
            _ => "as its steps are uneven".into(),
        }
    }
}

fn name_of(program: &Program, stream: StreamId) -> String {
    match program.streams[stream].source {
        Source::Operand(access) => program.operands[access.operand].name.into(),
        Source::Index(axis) => format!("index({})", program.axes[axis].name),
        Source::Temp(temp) => format!("temp {}", temp.0),
    }
}

fn reading(form: &Form) -> &'static str {
    match (form.packing, form.is_direct) {
        (Some(_), _) => "packed",
        (None, true) => "in place",
        (None, false) => "staged",
    }
}
