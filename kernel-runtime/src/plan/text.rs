//! Prints a plan for people.

use super::dense::Row;
use super::feed::{Feed, Lanes};
use super::{Plan, Way};
use crate::dot::Form;
use crate::read::nest::{Array, LoopId};
use crate::words::error::Listed;
use crate::words::program::{Program, Source, StepKind, StreamId};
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
        if self.outline.on_codes.is_some() {
            writeln!(f, "compare codes if the parameters allow it, or else:")?;
        }
        let loops: Vec<_> = self
            .outline
            .kept
            .iter()
            .map(|&id| self.describe(id, self.nest.loops[id].piece))
            .collect();
        let loops = if loops.is_empty() { "one position".into() } else { loops.join(", then ") };
        writeln!(f, "for {loops}; {} bytes of scratch", self.outline.scratch)?;
        for step in program.steps {
            let geometry = self.geometry(step.frame);
            let (tile, list) = (
                format!("tiles of {} x {}", geometry.pieces[0], geometry.pieces[1]),
                self.describe(geometry.list, geometry.piece(geometry.list)),
            );
            let over = match step.kind {
                _ if geometry.is_along() => format!(" along rows of {list}"),
                _ if geometry.list != LoopId::UNIT => format!(" across rows, over {list}"),
                StepKind::Share => " of what positions share".into(),
                _ => format!("{}", self.outline.way),
            };
            let when = match (step.guard, step.only) {
                _ if step.is_fallback => ", where the next gives NaN",
                (Some(_), _) => ", where it is needed",
                (_, Some(_)) => ", as far as `only` reaches",
                _ => "",
            };
            match (&step.kind, geometry.multiplying) {
                (_, Some(own)) if own.is_lanewise => {
                    writeln!(f, "  product in each lane, over {list}, {tile}{when}")?;
                    self.print_feeds(program, &own.sides, f)?;
                    continue;
                }
                (_, Some(own)) => {
                    let product = &self.products[usize::from(own.number)];
                    let (name, kind) = (product.microkernels.name, product.kind());
                    writeln!(
                        f,
                        "  product over {list}, {tile}, by the {name} microkernel for {kind}{when}"
                    )?;
                    writeln!(
                        f,
                        "    {}: rows, {}",
                        name_of(program, own.sides[0]),
                        reading(&product.left)
                    )?;
                    writeln!(
                        f,
                        "    {}: columns, {}",
                        name_of(program, own.sides[1]),
                        reading(&product.right)
                    )?;
                    continue;
                }
                (StepKind::Fold(folds), _) => {
                    let kinds: Vec<_> = folds
                        .iter()
                        .map(|fold| format!("{:?}", fold.kind).to_lowercase())
                        .collect();
                    writeln!(f, "  fold ({}){over}, {tile}{when}", Listed(&kinds))?;
                }
                _ => writeln!(f, "  map{over}, {tile}")?,
            }
            self.print_feeds(program, step.streams, f)?;
        }
        Ok(())
    }

    /// A loop's dims, and its pieces if it has several.
    fn describe(&self, id: LoopId, piece: usize) -> String {
        let own = &self.nest.loops[id];
        let lens: Vec<_> =
            own.dims.iter().map(|dim| format!("{}", self.nest.lens[dim.index()])).collect();
        let lens = if lens.is_empty() { "1".into() } else { lens.join(" x ") };
        if piece >= own.len { lens } else { format!("{lens} by {piece}") }
    }

    fn print_feeds(
        &self,
        program: &Program,
        streams: &[StreamId],
        f: &mut Formatter<'_>,
    ) -> fmt::Result {
        let feeds = streams.iter().flat_map(|&stream| &self.feeds[self.feeds_of(stream)]);
        for feed in feeds.filter(|feed| feed.is_staged || feed.source.operand().is_some()) {
            let array = ["", "'s scales", "'s zero points"][feed.array as usize];
            write!(f, "    {}{array}: ", name_of(program, feed.id))?;
            match feed.is_staged {
                true => {
                    writeln!(f, "staged in {} bytes, {}", feed.buffer.bytes, self.why_staged(feed))?
                }
                false if feed.turned.is_some() => {
                    writeln!(f, "its lines are transposed into {} bytes", feed.buffer.bytes)?
                }
                false if feed.picks.is_none() => writeln!(f, "in place")?,
                false if feed.looked_up == Default::default() => {
                    writeln!(f, "in place, masked at its edges")?
                }
                false => writeln!(f, "in place, where it is looked up")?,
            }
        }
        Ok(())
    }

    fn why_staged(&self, feed: &Feed) -> String {
        let step = feed.step(self.nest, self.geometry(feed.stream.frame).cols);
        match (feed.lanes, step) {
            _ if matches!(feed.source, Source::Index(_)) => "as it is counted".into(),
            _ if feed.walk.format.is_some() => "as it is in blocks".into(),
            (Lanes::Copies, _) => "as it is broadcast".into(),
            _ if feed.walk.dtype != feed.dtype => {
                format!("as it is widened from {}", feed.walk.dtype)
            }
            _ if feed.looked_up != Default::default() => "as its positions are looked up".into(),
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
        Source::Operand(access) => {
            access.operand.map_or("a test", |operand| program.operands[operand].name).into()
        }
        Source::Index(axis) => format!("index({})", program.axes[axis].name),
        Source::Temp(temp) => format!("temp {}", temp.0),
    }
}

fn reading(form: &Form) -> &'static str {
    match (form.packing, form.is_direct) {
        (Some(_), _) => "packed",
        (None, true) => "in place",
        (None, false) if form.format.is_some() => "in place, a panel of blocks at a time",
        (None, false) if form.runs.is_some() => "in place, by the address of each run",
        (None, false) if form.may_leave => "gathered",
        (None, false) => "staged",
    }
}
