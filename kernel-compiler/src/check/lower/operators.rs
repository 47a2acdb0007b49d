//! Lowers `if`, and the prefix, suffix and binary operators.

use super::{BitOperand, Lowerer, Spanned, Value};
use crate::check::pick;
use crate::check::suggest::{quoted, unknown};
use crate::dtype::{DTYPES, Dtype};
use crate::ir::{Function, NodeId, Op};
use crate::syntax::{Block, COMPARISON, Expr, Operator, Suffix};
use syn::{Error, Result};

impl<'a> Lowerer<'a> {
    pub(super) fn conditional(
        &mut self,
        arms: &'a [(Expr, Block)],
        otherwise: &'a Block,
    ) -> Result<Value> {
        let mut lowered = Vec::new();
        for (condition, block) in arms {
            let condition = self.expression(condition)?;
            lowered.push((self.condition(&condition)?, (self.block(block)?, block.result.span())));
        }
        let last = (self.block(otherwise)?, otherwise.result.span());
        Ok(lowered
            .into_iter()
            .rev()
            .try_fold(last, |no, (condition, yes)| self.select(condition, &yes, &no))?
            .0)
    }

    fn select(&mut self, condition: NodeId, yes: &Spanned, no: &Spanned) -> Result<Spanned> {
        let value = match (&yes.0, &no.0) {
            (Value::Tuple(yes), Value::Tuple(no)) if yes.len() == no.len() => Value::Tuple(
                yes.iter()
                    .zip(no)
                    .map(|(yes, no)| self.select(condition, yes, no))
                    .collect::<Result<_>>()?,
            ),
            (Value::Tuple(_), _) | (_, Value::Tuple(_)) => {
                return Err(Error::new(
                    no.1,
                    "the branches of an `if` must give as many values as each other",
                ));
            }
            (&Value::Condition(yes), &Value::Condition(no)) => {
                let opposite = self.body.apply(Function::Not, &[condition]);
                let either = [
                    self.body.apply(Function::And, &[condition, yes]),
                    self.body.apply(Function::And, &[opposite, no]),
                ];
                Value::Condition(self.body.apply(Function::Or, &either))
            }
            _ => {
                let arguments = [condition, self.number(yes)?, self.number(no)?];
                Value::Number(self.body.apply(Function::Select, &arguments))
            }
        };
        Ok((value, yes.1))
    }

    pub(super) fn prefixed(&mut self, operators: &[Operator], inner: &'a Expr) -> Result<Value> {
        let mut value = self.expression(inner)?;
        for operator in operators.iter().rev() {
            value.0 = if operator.text == "-" {
                let number = self.number(&value)?;
                Value::Number(self.body.apply(Function::Neg, &[number]))
            } else {
                Value::Condition(self.body.apply(Function::Not, &[self.condition(&value)?]))
            };
            self.check_size()?;
        }
        Ok(value.0)
    }

    pub(super) fn suffixed(&mut self, inner: &'a Expr, suffixes: &'a [Suffix]) -> Result<Value> {
        let mut value = self.expression(inner)?;
        for suffix in suffixes {
            value.0 = match (suffix, &value.0) {
                (Suffix::As(name), _) => {
                    let known = DTYPES.map(|dtype| dtype.name.to_string());
                    let dtype = Dtype::named(&name.to_string()).ok_or_else(|| {
                        unknown(
                            name,
                            &format!("`as` takes one dtype, and `{name}` is not one"),
                            &known,
                            &format!("choose from {}", quoted(&known)),
                        )
                    })?;
                    let number = self.number(&value)?;
                    self.leaf(Op::As(dtype, number), dtype.name == "bool")
                }
                (Suffix::Picks(picks, otherwise), _) => {
                    pick::pick(self, &value, picks, otherwise.as_ref())?
                }
                (Suffix::Element(place), Value::Array(elements)) => {
                    let place = self.expression(place)?;
                    let id = self.number(&place)?;
                    let literal = self
                        .body
                        .constant(id)
                        .map(|constant| constant.wide())
                        .filter(|place| place.fract() == 0.0);
                    let message = || {
                        format!(
                            "this array is read with a literal from 0 to {}",
                            elements.len() - 1
                        )
                    };
                    Value::Number(
                        *literal
                            .and_then(|place| elements.get(place as usize))
                            .ok_or_else(|| Error::new(place.1, message()))?,
                    )
                }
                (Suffix::Element(place), _) => {
                    return Err(Error::new(
                        place.span(),
                        "a pick names an axis and a position, as in `x[c = 0]` or `x[h = i + r, else 0.0]`",
                    ));
                }
            };
            self.check_size()?;
        }
        Ok(value.0)
    }

    /// Applies each operator once the next one binds no tighter.
    pub(super) fn chain(&mut self, first: &'a Expr, rest: &'a [(Operator, Expr)]) -> Result<Value> {
        let mut waiting: Vec<(Spanned, Operator)> = Vec::new();
        let mut value = self.expression(first)?;
        for next in rest.iter().map(Some).chain([None]) {
            let precedence = next.map_or(0, |(operator, _)| operator.precedence);
            while let Some((left, operator)) =
                waiting.pop_if(|(_, operator)| operator.precedence >= precedence)
            {
                if let Some((second, _)) =
                    next.filter(|_| (operator.precedence, precedence) == (COMPARISON, COMPARISON))
                {
                    return Err(Error::new(
                        second.span,
                        "comparisons do not chain; write `a < b && b < c`",
                    ));
                }
                value = (self.binary(operator.text, &left, &value)?, operator.span);
            }
            if let Some((operator, operand)) = next {
                waiting.push((std::mem::replace(&mut value, self.expression(operand)?), *operator));
            }
        }
        Ok(value.0)
    }

    pub(in crate::check) fn bit_operation(
        &mut self,
        function: Function,
        operands: &[&Spanned],
    ) -> Result<NodeId> {
        let mut arguments = Vec::new();
        for &operand in operands {
            self.check_is_kernel(
                operand.1,
                "bit operations; declare a field for each run of bits",
            )?;
            let value = self.number(operand)?;
            self.bit_operands.push(BitOperand { function, value, span: operand.1 });
            arguments.push(value);
        }
        Ok(self.body.apply(function, &arguments))
    }

    fn binary(&mut self, operator: &str, left: &Spanned, right: &Spanned) -> Result<Value> {
        if let "&&" | "||" = operator {
            let arguments = [self.condition(left)?, self.condition(right)?];
            return Ok(Value::Condition(
                self.body
                    .apply(if operator == "&&" { Function::And } else { Function::Or }, &arguments),
            ));
        }
        if let ("&" | "|" | "^", &Value::Condition(a), &Value::Condition(b)) =
            (operator, &left.0, &right.0)
        {
            let [both, either] =
                [Function::And, Function::Or].map(|own| self.body.apply(own, &[a, b]));
            let not_both = self.body.apply(Function::Not, &[both]);
            return Ok(Value::Condition(match operator {
                "&" => both,
                "|" => either,
                _ => self.body.apply(Function::And, &[either, not_both]),
            }));
        }
        let bit_operations = {
            use Function::*;
            [BitAnd, BitOr, BitXor, ShiftLeft, ShiftRight, Remainder]
        };
        if let Some(function) =
            bit_operations.into_iter().find(|own| own.operator() == Some(operator))
        {
            return self.bit_operation(function, &[left, right]).map(Value::Number);
        }
        let (a, b) = match (operator, &left.0, &right.0) {
            ("==" | "!=", Value::Choice(own, a), Value::Choice(other, b)) if own == other => {
                (*a, *b)
            }
            _ => (self.number(left)?, self.number(right)?),
        };
        let mut apply = |name, a, b| self.body.apply(name, &[a, b]);
        Ok(match operator {
            "+" => Value::Number(apply(Function::Add, a, b)),
            "-" => Value::Number(apply(Function::Sub, a, b)),
            "*" => Value::Number(apply(Function::Mul, a, b)),
            "/" => Value::Number(apply(Function::Div, a, b)),
            "<" => Value::Condition(apply(Function::Less, a, b)),
            "<=" => Value::Condition(apply(Function::LessEqual, a, b)),
            ">" => Value::Condition(apply(Function::Less, b, a)),
            ">=" => Value::Condition(apply(Function::LessEqual, b, a)),
            "==" => Value::Condition(apply(Function::Equal, a, b)),
            _ => Value::Condition(apply(Function::NotEqual, a, b)),
        })
    }
}
