//! Translates the nodes that the results need, each in the form that its user asks for.

use super::Translation;
use super::analysis::{Analysis, Whole};
use super::bounds::Bounds;
use super::floats::Floats;
use super::lanes::Width;
use super::magnitude::Magnitudes;
use super::stored::Producers;
use crate::check::Kernel;
use crate::dtype::Dtype;
use crate::ir::{Access, Body, Function, Lane, NodeId, Op, OperandId};
use crate::limits::MAX_SHIFT;
use std::collections::BTreeMap;

/// How deep the translation recurses. A body may be thousands of nodes deep, which no stack would hold.
const MOST_DEPTH: usize = 48;

/// What is wanted of a node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Form {
    /// Its value in the working type.
    Float,
    /// Its exact value, with these numbers for `-INF` and `INF`. They must be beyond its other values,
    /// unless its user limits it to them.
    Exact([i128; 2]),
    /// A condition in integer lanes.
    Condition,
    /// The condition that it comes from a division by 0.
    Undefined,
}

/// Why a node has not been translated.
pub(super) enum Stop {
    /// The recursion is too deep. It starts again once this has been translated.
    Needs(NodeId, Form),
    Error(syn::Error),
}

impl From<syn::Error> for Stop {
    fn from(error: syn::Error) -> Self {
        Self::Error(error)
    }
}

pub(super) type Translated = Result<NodeId, Stop>;

pub(super) struct Translator<'a> {
    pub(super) kernel: &'a Kernel<'a>,
    pub(super) analysis: &'a Analysis<'a>,
    pub(super) floats: Floats<'a>,
    pub(super) magnitudes: Magnitudes<'a>,
    pub(super) width: Width,
    /// The body as written, and after it the new nodes.
    pub(super) out: Body,
    /// Those of each new node that is in integer lanes.
    pub(super) bounds: BTreeMap<NodeId, Bounds>,
    /// Conditions among the formulas of `magnitudes`, which a call must meet.
    pub(super) limits: Vec<NodeId>,
    pub(super) producers: Producers,
    whole_operands: BTreeMap<OperandId, Dtype>,
    done: BTreeMap<(NodeId, Form), NodeId>,
    depth: usize,
}

impl<'a> Translator<'a> {
    pub(super) fn new(kernel: &'a Kernel<'a>, analysis: &'a Analysis<'a>, width: Width) -> Self {
        Self {
            kernel,
            analysis,
            floats: Floats::new(analysis),
            magnitudes: Magnitudes::new(analysis),
            width,
            out: analysis.body.clone(),
            bounds: BTreeMap::new(),
            limits: Vec::new(),
            producers: Producers::default(),
            whole_operands: BTreeMap::new(),
            done: BTreeMap::new(),
            depth: 0,
        }
    }

    pub(super) fn run(mut self) -> syn::Result<Translation> {
        let targets = &self.kernel.as_written.targets;
        for (number, (&result, target)) in
            self.analysis.body.results.iter().zip(targets).enumerate()
        {
            self.out.results[number] =
                self.complete(|this| this.stored_in(target.operand, result))?;
        }
        while let Some(job) = self.producers.pending.pop() {
            self.complete(|this| this.fill_producer(job))?;
        }
        let mut formulas = self.magnitudes.formulas;
        let all = self.limits.into_iter().reduce(|a, b| formulas.apply(Function::And, &[a, b]));
        let limit = all.map(|all| {
            formulas.results = vec![all];
            formulas.compacted(&mut [])
        });
        Ok(Translation { body: self.out, limit, whole_operands: self.whole_operands })
    }

    /// Runs `work` until no node that it needs is too deep.
    fn complete<T>(&mut self, work: impl Fn(&mut Self) -> Result<T, Stop>) -> syn::Result<T> {
        let mut needed = Vec::new();
        loop {
            let stop = match needed.last() {
                Some(&(id, form)) => self.get(id, form).map(|_| _ = needed.pop()).err(),
                None => match work(self) {
                    Ok(done) => return Ok(done),
                    Err(stop) => Some(stop),
                },
            };
            match stop {
                Some(Stop::Needs(id, form)) => needed.push((id, form)),
                Some(Stop::Error(error)) => return Err(error),
                None => {}
            }
        }
    }

    pub(super) fn get(&mut self, id: NodeId, form: Form) -> Translated {
        if let Some(&done) = self.done.get(&(id, form)) {
            return Ok(done);
        }
        if self.depth == MOST_DEPTH {
            return Err(Stop::Needs(id, form));
        }
        self.depth += 1;
        let translated = match form {
            Form::Float => self.new_float(id),
            Form::Exact(infinities) => self.new_exact(id, infinities),
            Form::Condition => self.new_condition(id),
            Form::Undefined => self.new_undefined(id),
        };
        self.depth -= 1;
        translated.inspect(|&new| _ = self.done.insert((id, form), new))
    }

    pub(super) fn float(&mut self, id: NodeId) -> Translated {
        self.get(id, Form::Float)
    }

    /// Minima, maxima and choices commute with a clamp. So within a node that is never infinite, its own
    /// bounds can stand for the infinities.
    pub(super) fn exact(&mut self, id: NodeId, infinities: [i128; 2]) -> Translated {
        let whole = self.whole(id);
        let own = [whole.bounds.low, whole.bounds.high];
        self.get(id, Form::Exact(if whole.is_finite() { own } else { infinities }))
    }

    /// The condition that a node comes from a division by 0, unless it never does.
    pub(super) fn undefined(&mut self, id: NodeId) -> Result<Option<NodeId>, Stop> {
        self.whole(id).may_be_undefined.then(|| self.get(id, Form::Undefined)).transpose()
    }

    pub(super) fn whole(&self, id: NodeId) -> Whole {
        self.analysis.of(id).expect("only whole nodes are exact")
    }

    /// The dtype of an operand that is a plain integer, which the translation then depends on.
    pub(super) fn whole_dtype(&mut self, operand: OperandId) -> Option<Dtype> {
        let dtype = self.analysis.operands.dtypes[operand.0]?;
        self.whole_operands.insert(operand, dtype);
        Some(dtype)
    }

    /// What is written to an output for a node.
    pub(super) fn stored_in(&mut self, output: OperandId, id: NodeId) -> Translated {
        let Analysis { body, operands, .. } = *self.analysis;
        let dtype = operands.dtypes[output.0];
        let copies_bits = self.floats.is_leaf(id)
            && body.results == [id]
            && body.op(id).operand().is_some_and(|input| operands.dtypes[input.0] == dtype);
        let is_scattered_there = body.producer_read_by(id).is_some_and(|producer| {
            body.producers[producer].scatter().is_some_and(|scatter| scatter.output == Some(output))
                && matches!(body.op(id), Op::Load(access) if access.picks.is_empty())
        });
        let stays_float = self.analysis.of(id).is_none()
            || copies_bits
            || is_scattered_there
            || body.op(id).is_position() && body.results.contains(&id)
            || self.floats.are_better_for(id);
        match (!stays_float).then(|| self.whole_dtype(output)).flatten() {
            Some(dtype) => self.converted(id, dtype),
            None => self.float(id),
        }
    }

    /// A node as an integer dtype or `bool` has it, in the lanes of that.
    fn converted(&mut self, id: NodeId, dtype: Dtype) -> Translated {
        let range = dtype.whole_range().expect("the dtype is an integer or `bool`");
        let of_float = |this: &mut Self| -> Translated {
            let float = this.float(id)?;
            let float =
                if dtype.is_integer() { float } else { this.out.intern(Op::As(dtype, float)) };
            Ok(this.truncated(float, range))
        };
        let Some(whole) = self.analysis.of(id) else { return of_float(self) };
        let exact = if dtype.is_integer() {
            let exact = self.exact(id, [range.0, range.1])?;
            self.clamp(exact, range)
        } else {
            let exact = self.exact(id, whole.sentinels())?;
            let is_zero = self.equals(exact, 0);
            let is_true = self.logic(Function::Not, &[is_zero]);
            self.wrap(is_true, Lane::U8)
        };
        let Some(is_undefined) = self.undefined(id)? else { return Ok(exact) };
        let of_float = of_float(self)?;
        let either = self.select(is_undefined, of_float, exact);
        Ok(self.wrap(either, Lane::holding(range.0, range.1)))
    }

    /// A whole node in the working type, rounded once by `rounding`.
    pub(super) fn rounded(&mut self, id: NodeId, rounding: Function) -> Translated {
        let whole = self.whole(id);
        let exact = self.exact(id, whole.sentinels())?;
        let float = self.float_of_exact(exact, whole, rounding);
        let Some(is_undefined) = self.undefined(id)? else { return Ok(float) };
        let inexact = self.float(id)?;
        Ok(self.select_float(is_undefined, inexact, float))
    }

    /// The same for a node that is translated already, with the sentinels of `whole`.
    pub(super) fn float_of_exact(
        &mut self,
        exact: NodeId,
        whole: Whole,
        rounding: Function,
    ) -> NodeId {
        let mut float = self.out.apply(rounding, &[exact]);
        for (side, infinity) in [f64::NEG_INFINITY, f64::INFINITY].into_iter().enumerate() {
            if whole.infinities[side] {
                let is_infinite = self.equals(exact, whole.sentinels()[side]);
                let infinity = self.out.number(infinity);
                float = self.select_float(is_infinite, infinity, float);
            }
        }
        float
    }

    pub(super) fn select_float(&mut self, condition: NodeId, yes: NodeId, no: NodeId) -> NodeId {
        let mask = self.out.apply(Function::ToMask, &[condition]);
        self.out.apply(Function::Select, &[mask, yes, no])
    }

    /// A whole node that the working type computes exactly, without the -0 that it may have there.
    pub(super) fn with_unsigned_zero(&mut self, id: NodeId) -> Translated {
        let float = self.float(id)?;
        if self.floats.is_leaf(id) {
            return Ok(float);
        }
        let zero = self.out.number(0.0);
        Ok(self.out.apply(Function::Add, &[float, zero]))
    }

    /// The two sides of a comparison of whole numbers.
    fn whole_comparison(&self, id: NodeId) -> Option<(Function, [NodeId; 2])> {
        let Op::Apply(function, sides) = self.analysis.body.op(id) else { return None };
        let is_one =
            function.is_comparison() && sides.iter().all(|&side| self.analysis.of(side).is_some());
        is_one.then(|| (*function, [sides[0], sides[1]]))
    }

    /// The same operation on the floats of its arguments.
    pub(super) fn on_floats(&mut self, id: NodeId) -> Translated {
        let op = self.analysis.body.op(id);
        let mut floats = BTreeMap::new();
        for &argument in op.arguments() {
            floats.insert(argument, self.float(argument)?);
        }
        Ok(self.out.intern(op.with_arguments(|argument| floats[&argument])))
    }

    fn new_float(&mut self, id: NodeId) -> Translated {
        let body = self.analysis.body;
        if self.whole_comparison(id).is_some_and(|(_, sides)| !self.floats.compare_exactly(sides)) {
            let condition = self.get(id, Form::Condition)?;
            return Ok(self.out.apply(Function::ToMask, &[condition]));
        }
        match body.op(id) {
            Op::Load(access) if body.stored_read_by(id).is_some() => self.float_of_stored(access),
            Op::Apply(function, _) if function.is_bit_operation() => {
                self.rounded(id, Function::ToFloat)
            }
            &Op::As(dtype, value) if self.analysis.of(value).is_some() => {
                self.float_of_cast(id, dtype, value)
            }
            Op::Reduce(kind, list, term) if kind.gives_position() => {
                let op = self.position_of_extreme(*kind, list, *term)?;
                Ok(self.out.intern(op))
            }
            _ => self.on_floats(id),
        }
    }

    /// `value as dtype` in the working type, where `value` is whole.
    fn float_of_cast(&mut self, id: NodeId, dtype: Dtype, value: NodeId) -> Translated {
        if dtype.whole_range().is_some() {
            return match self.floats.is_exact(value) {
                true => self.on_floats(id),
                false => self.rounded(id, Function::ToFloat),
            };
        }
        let working_bits = if self.analysis.operands.wide { 64 } else { 32 };
        let rounds_again = dtype.bits < working_bits;
        let is_rounded_once = !rounds_again && working_bits == 32 && self.floats.is_leaf(value);
        let float = match self.floats.is_exact(value) || is_rounded_once {
            true => self.with_unsigned_zero(value)?,
            false => {
                self.rounded(value, if rounds_again { Function::ToOdd } else { Function::ToFloat })?
            }
        };
        Ok(self.out.intern(Op::As(dtype, float)))
    }

    fn new_condition(&mut self, id: NodeId) -> Translated {
        if let Some((function, [a, b])) = self.whole_comparison(id) {
            let [low, high] = self.whole(a).sentinels();
            let [other_low, other_high] = self.whole(b).sentinels();
            let infinities = [low.min(other_low), high.max(other_high)];
            let sides = [self.exact(a, infinities)?, self.exact(b, infinities)?];
            let exact = self.compare(function, sides[0], sides[1]);
            let Some(is_undefined) = self.any_undefined(&[a, b])? else { return Ok(exact) };
            let inexact = self.on_floats(id)?;
            let inexact = self.logic(Function::FromMask, &[inexact]);
            return Ok(self.logic(Function::Select, &[is_undefined, inexact, exact]));
        }
        match self.analysis.body.op(id) {
            Op::Checked(_, value) => self.get(*value, Form::Condition),
            Op::Apply(function @ (Function::And | Function::Or | Function::Not), arguments) => {
                let conditions = arguments.iter().map(|&id| self.get(id, Form::Condition));
                let conditions = conditions.collect::<Result<Vec<_>, _>>()?;
                Ok(self.logic(*function, &conditions))
            }
            _ => self.condition_of_floats(id),
        }
    }

    pub(super) fn condition_of_floats(&mut self, id: NodeId) -> Translated {
        let mask = self.float(id)?;
        Ok(self.logic(Function::FromMask, &[mask]))
    }

    fn new_exact(&mut self, id: NodeId, infinities: [i128; 2]) -> Translated {
        let body = self.analysis.body;
        let bounds = self.whole(id).bounds;
        match body.op(id) {
            Op::Constant(constant) => Ok(self.constant(
                constant.whole().unwrap_or(infinities[usize::from(constant.wide() > 0.0)]),
            )),
            _ if bounds.low == bounds.high && matches!(body.op(id), Op::Len(_)) => {
                Ok(self.constant(bounds.low))
            }
            op @ (Op::Attribute(_) | Op::Len(_)) => {
                Ok(self.node(bounds.lane(), op.clone(), bounds))
            }
            op @ Op::Index(_) => Ok(self.node(Lane::I32, op.clone(), bounds)),
            Op::Load(access) => self.exact_load(id, access, infinities),
            Op::Checked(_, value) => self.exact(*value, infinities),
            Op::As(dtype, value) => self.converted(*value, *dtype),
            Op::Reduce(kind, list, term) => {
                self.exact_reduction(id, *kind, list, *term, infinities)
            }
            Op::Dot(list, sides) => self.exact_dot(id, list, *sides),
            Op::Apply(function, arguments) => {
                self.exact_function(id, *function, arguments, infinities)
            }
        }
    }

    fn exact_function(
        &mut self,
        id: NodeId,
        function: Function,
        arguments: &[NodeId],
        infinities @ [low, high]: [i128; 2],
    ) -> Translated {
        use Function::*;
        match (function, arguments) {
            (Select, &[condition, yes, no]) => {
                let condition = self.get(condition, Form::Condition)?;
                let [yes, no] = [self.exact(yes, infinities)?, self.exact(no, infinities)?];
                let is_count =
                    [yes, no].map(|side| self.bounds[&side]) == [1, 0].map(Bounds::point);
                Ok(if is_count {
                    self.wrap(condition, Lane::U8)
                } else {
                    self.select(condition, yes, no)
                })
            }
            (Min | Max, &[a, b]) => {
                let [a, b] = [self.exact(a, infinities)?, self.exact(b, infinities)?];
                Ok(self.binary(function, a, b))
            }
            (Neg, &[a])
                if !self.whole(a).is_finite() || self.analysis.body.constant(a).is_some() =>
            {
                let a = self.exact(a, [high.saturating_neg(), low.saturating_neg()])?;
                let bounds = Bounds::of_unary(Neg, self.bounds[&a]);
                Ok(match self.out.constant(a) {
                    Some(_) => self.constant(bounds.low),
                    None => self.apply_in(bounds.lane(), Neg, &[a], bounds),
                })
            }
            (Floor | Ceil | Trunc | Round | RoundAway, &[a]) => match self.analysis.quotient(a) {
                Some(sides) => self.arithmetic(id, function, &sides),
                None => self.finite(a),
            },
            _ => self.arithmetic(id, function, arguments),
        }
    }

    /// An operation whose result may take more bits than its arguments. `Floor` and `Ceil` divide.
    fn arithmetic(&mut self, id: NodeId, function: Function, arguments: &[NodeId]) -> Translated {
        use Function::*;
        let mut arguments =
            arguments.iter().map(|&id| self.finite(id)).collect::<Result<Vec<_>, _>>()?;
        let (lane, bounds) = self.lanes_for(id, self.whole(id).bounds)?;
        if let ShiftLeft | ShiftRight = function {
            arguments[1] = self.clamp(arguments[1], (0, MAX_SHIFT.into()));
        }
        // The low bits of these results follow from those of their arguments. Any other needs all bits.
        if let Add | Sub | Mul | Neg | BitAnd | BitOr | BitXor | ShiftLeft = function {
            return Ok(self.apply_in(lane, function, &arguments, bounds));
        }
        let result = if function == Ceil {
            let negated = Bounds::of_unary(Neg, self.bounds[&arguments[0]]);
            let wide = self.common_lane(
                &arguments,
                negated.union(bounds).union(Bounds::of_unary(Neg, bounds)),
            );
            let dividend = self.wrapping(wide, Neg, &arguments[..1]);
            let quotient = self.wrapping(wide, FloorDiv, &[dividend, arguments[1]]);
            self.apply_in(wide, Neg, &[quotient], bounds)
        } else {
            let function = if function == Floor { FloorDiv } else { function };
            self.apply_in(self.common_lane(&arguments, bounds), function, &arguments, bounds)
        };
        Ok(self.wrap(result, lane))
    }

    fn exact_load(&mut self, id: NodeId, access: &Access, infinities: [i128; 2]) -> Translated {
        let Some(otherwise) = access.otherwise else {
            return self.exact_inside(access, infinities);
        };
        let otherwise = self.exact(otherwise, infinities)?;
        // The runtime holds the value outside in the working type, and only a constant can be in two forms.
        let is_small = self.out.constant(otherwise).is_some()
            && self.bounds[&otherwise].magnitude() <= 1 << f32::MANTISSA_DIGITS
            && self.analysis.body.stored_read_by(id).is_none();
        let outside = if is_small { self.bounds[&otherwise].low } else { 0 };
        let padded = Access { otherwise: Some(self.out.number(outside as f64)), ..access.clone() };
        let loaded = self.exact_inside(&padded, infinities)?;
        if is_small {
            return Ok(loaded);
        }
        let is_inside = self.out.intern(Op::Load(Access { operand: None, ..padded }));
        let is_inside = self.logic(Function::FromMask, &[is_inside]);
        Ok(self.select(is_inside, loaded, otherwise))
    }

    /// A load whose `else`, if it has one, is a whole constant.
    fn exact_inside(&mut self, access: &Access, infinities: [i128; 2]) -> Translated {
        let operand = access.operand.expect("a test is a condition");
        match self.analysis.body.stored(operand) {
            Some(_) => self.exact_of_stored(access, infinities),
            None => Ok(self.load_integers(access, operand)),
        }
    }

    /// An access to elements that have the dtype of an operand.
    pub(super) fn load_integers(&mut self, access: &Access, like: OperandId) -> NodeId {
        let range = self.whole_dtype(like).and_then(Dtype::whole_range);
        let inside = Bounds::new(range.expect("a whole load is of plain integers"));
        let outside = access.otherwise.and_then(|id| self.out.constant(id)?.whole());
        let bounds = outside.map_or(inside, |outside| inside.union(Bounds::point(outside)));
        self.node(bounds.lane(), Op::Load(access.clone()), bounds)
    }

    pub(super) fn any_undefined(&mut self, ids: &[NodeId]) -> Result<Option<NodeId>, Stop> {
        let mut any = None;
        for &id in ids {
            if let Some(own) = self.undefined(id)? {
                any = Some(any.map_or(own, |any| self.logic(Function::Or, &[any, own])));
            }
        }
        Ok(any)
    }

    fn new_undefined(&mut self, id: NodeId) -> Translated {
        let never = self.constant(0);
        let never = self.equals(never, 1);
        let op = self.analysis.body.op(id);
        Ok(match (op, op.arguments()) {
            (Op::Load(access), _) => self.undefined_of_stored(access)?.unwrap_or(never),
            (Op::Reduce(_, list, _) | Op::Dot(list, _), terms) => {
                self.undefined_along(list, terms)?
            }
            (Op::Apply(Function::Select, _), &[condition, yes, no]) => {
                let [yes, no] =
                    [self.undefined(yes)?, self.undefined(no)?].map(|own| own.unwrap_or(never));
                let condition = self.get(condition, Form::Condition)?;
                self.logic(Function::Select, &[condition, yes, no])
            }
            (Op::Apply(Function::Floor | Function::Ceil, _), &[a])
                if self.analysis.of(a).is_none() =>
            {
                let sides @ [_, divisor] = self.analysis.quotient(a).expect("the node is whole");
                let earlier = self.any_undefined(&sides)?;
                let divisor = self.finite(divisor)?;
                let is_zero = self.equals(divisor, 0);
                earlier.map_or(is_zero, |earlier| self.logic(Function::Or, &[earlier, is_zero]))
            }
            (_, arguments) => self.any_undefined(arguments)?.unwrap_or(never),
        })
    }
}
