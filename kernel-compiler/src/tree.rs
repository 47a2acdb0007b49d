//! Expressions and signatures of the language as plain data, for programs that write specs.

use crate::syntax::{self, Axes, Block, Pattern, Suffix};
use std::iter::Peekable;
use syn::parse::{ParseStream, Parser};

/// An expression, without its places in the source.
#[derive(Clone, Debug, PartialEq)]
pub enum Tree {
    /// A literal that is a whole number.
    Whole(i128),
    /// Any other literal.
    Real(f64),
    /// `true` or `false`.
    Truth(bool),
    /// An input, an attribute, an axis or a binding.
    Name(String),
    /// `[h, w]`
    Axes(Vec<String>),
    /// A call of a function or a helper.
    Call(String, Vec<Tree>),
    /// `(a, b)`
    Tuple(Vec<Tree>),
    /// Some `let`s, each with the names of its pattern, and then a value.
    Block(Vec<(Vec<String>, Tree)>, Box<Tree>),
    /// A condition, and the values where it holds and where it does not.
    If(Box<[Tree; 3]>),
    /// `-a` or `!a`
    Prefix(&'static str, Box<Tree>),
    /// An operator with its precedence, of which the higher binds tighter, and its operands.
    Binary(&'static str, u8, Box<[Tree; 2]>),
    /// `value as dtype`
    As(Box<Tree>, String),
    /// `value[axis = position, else otherwise]`
    Pick(Box<Tree>, Vec<(String, Tree)>, Option<Box<Tree>>),
    /// The step of a `scan` or a `scatter`, with the names of its pattern.
    Closure(Vec<String>, Box<Tree>),
    /// The place of a `scatter`.
    Place(Vec<(String, Tree)>),
}

impl Tree {
    /// Parses an expression. Its names are not looked up, and it may have no `..` and no array.
    ///
    /// ```
    /// use kernelsmith_compiler::tree::Tree;
    ///
    /// assert_eq!(Tree::parse("a + b * 2")?, Tree::parse("a + (b * 2)")?);
    /// # Ok::<(), String>(())
    /// ```
    ///
    /// # Errors
    /// If the text is not such an expression.
    pub fn parse(text: &str) -> Result<Self, String> {
        let parser = |input: ParseStream<'_>| syntax::expression(input, 1);
        Self::of(&parser.parse_str(text).map_err(|error| error.to_string())?)
    }

    fn of(expression: &syntax::Expr) -> Result<Self, String> {
        use syntax::Expr;
        let all = |items: &[Expr]| items.iter().map(Self::of).collect::<Result<Vec<_>, _>>();
        Ok(match expression {
            Expr::Number(_, number) => {
                number.whole().map_or(Self::Real(number.wide()), Self::Whole)
            }
            Expr::Truth(_, truth) => Self::Truth(*truth),
            Expr::Name(name) => Self::Name(name.to_string()),
            Expr::Axes(_, axes) => {
                let name = |axis: &Axes| match axis {
                    Axes::Named(name) => Ok(name.to_string()),
                    Axes::Rest(_) => Err("a tree has no `..`"),
                };
                Self::Axes(axes.iter().map(name).collect::<Result<_, _>>()?)
            }
            Expr::Call(name, arguments) => Self::Call(name.to_string(), all(arguments)?),
            Expr::Tuple(_, items) => Self::Tuple(all(items)?),
            Expr::Block(block) => Self::of_block(block)?,
            Expr::If(_, arms, otherwise) => {
                let mut tree = Self::of_block(otherwise)?;
                for (condition, block) in arms.iter().rev() {
                    tree = Self::If(Box::new([Self::of(condition)?, Self::of_block(block)?, tree]));
                }
                tree
            }
            Expr::Prefixed(operators, inner) => (operators.iter().rev())
                .fold(Self::of(inner)?, |tree, operator| Self::Prefix(operator.text, tree.into())),
            Expr::Suffixed(inner, suffixes) => {
                suffixes.iter().try_fold(Self::of(inner)?, Self::with_suffix)?
            }
            Expr::Chain(first, rest) => {
                Self::of(first)?.continued(&mut rest.iter().peekable(), 0)?
            }
            Expr::Closure(_, pattern, value) => {
                Self::Closure(names(pattern), Self::of(value)?.into())
            }
            Expr::Place(_, picks) => Self::Place(Self::of_picks(picks)?),
        })
    }

    fn of_block(block: &Block) -> Result<Self, String> {
        let result = Self::of(&block.result)?;
        if block.bindings.is_empty() {
            return Ok(result);
        }
        let bindings =
            block.bindings.iter().map(|(pattern, value)| Ok((names(pattern), Self::of(value)?)));
        Ok(Self::Block(bindings.collect::<Result<_, String>>()?, result.into()))
    }

    fn of_picks(picks: &[(syn::Ident, syntax::Expr)]) -> Result<Vec<(String, Self)>, String> {
        picks.iter().map(|(axis, position)| Ok((axis.to_string(), Self::of(position)?))).collect()
    }

    fn with_suffix(self, suffix: &Suffix) -> Result<Self, String> {
        match suffix {
            Suffix::As(dtype) => Ok(Self::As(self.into(), dtype.to_string())),
            Suffix::Picks(picks, otherwise) => {
                let otherwise = otherwise.as_ref().map(Self::of).transpose()?;
                Ok(Self::Pick(self.into(), Self::of_picks(picks)?, otherwise.map(Box::new)))
            }
            Suffix::Element(_) => Err("a tree has no arrays".into()),
        }
    }

    /// Applies the operators of a chain that bind tighter than `precedence`.
    fn continued<'a>(
        mut self,
        rest: &mut Peekable<impl Iterator<Item = &'a (syntax::Operator, syntax::Expr)>>,
        precedence: u8,
    ) -> Result<Self, String> {
        while let Some((operator, right)) = rest.next_if(|next| next.0.precedence > precedence) {
            let right = Self::of(right)?.continued(rest, operator.precedence)?;
            self = Self::Binary(operator.text, operator.precedence, Box::new([self, right]));
        }
        Ok(self)
    }
}

/// What a kernel takes and gives.
#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    /// The kernel's name.
    pub name: String,
    /// Its inputs.
    pub inputs: Vec<Operand>,
    /// Its outputs.
    pub outputs: Vec<Operand>,
    /// The name and the type of each attribute.
    pub attributes: Vec<(String, String)>,
    /// The formula of each axis that has one.
    pub lengths: Vec<(String, Tree)>,
}

/// An input or an output of a [`Signature`].
#[derive(Clone, Debug, PartialEq)]
pub struct Operand {
    /// The names of its choices, with `|` between them.
    pub storage: String,
    /// Its dimensions as in `.. m g*c`, where the last is split.
    pub dims: String,
    /// The axes that it gives fixed lengths.
    pub fixed: Vec<(String, usize)>,
}

impl Signature {
    /// That of the one kernel among the items of a `kernel!`.
    ///
    /// # Errors
    /// If there is not just one, or it cannot be parsed.
    pub fn parse(items: &str) -> Result<Self, String> {
        let file = syntax::parse(items.parse().map_err(|_| "the brackets do not match")?);
        let [(_, kernel)] = &file.kernels[..] else {
            return Err("there must be just one kernel".into());
        };
        let kernel = kernel.as_ref().map_err(ToString::to_string)?;
        let attribute = |own: &syntax::Setting| {
            (own.name.to_string(), own.len.map_or(own.kind.to_string(), |_| "an array".into()))
        };
        let length = |own: &syntax::Length| Ok((own.axis.to_string(), Tree::of(&own.formula)?));
        Ok(Self {
            name: kernel.name.to_string(),
            inputs: kernel.inputs.iter().map(|(_, own)| Operand::of(own)).collect(),
            outputs: kernel.outputs.iter().map(Operand::of).collect(),
            attributes: kernel.settings.iter().map(attribute).collect(),
            lengths: kernel.lengths.iter().map(length).collect::<Result<_, String>>()?,
        })
    }
}

impl Operand {
    fn of(written: &syntax::Type) -> Self {
        let mut fixed = Vec::new();
        let mut dim = |dimension: &syntax::Dimension| match dimension {
            syntax::Dimension::Rest(_) => "..".into(),
            syntax::Dimension::Named(axes) => {
                fixed.extend(
                    axes.iter().filter_map(|(axis, len)| Some((axis.to_string(), len.as_ref()?.0))),
                );
                Vec::from_iter(axes.iter().map(|(axis, _)| axis.to_string())).join("*")
            }
        };
        let dims = written
            .dimensions
            .as_ref()
            .map_or("..".into(), |all| Vec::from_iter(all.iter().map(&mut dim)).join(" "));
        let storage = Vec::from_iter(written.choices.iter().map(|choice| choice.name.to_string()))
            .join(" | ");
        Self { storage, dims, fixed }
    }
}

fn names(pattern: &Pattern) -> Vec<String> {
    let name = |name: &Option<syn::Ident>| name.as_ref().map_or("_".into(), ToString::to_string);
    match pattern {
        Pattern::Name(one) => vec![name(one)],
        Pattern::Tuple(_, all) => all.iter().map(name).collect(),
    }
}
