//! A network under construction, whose values have names.

use super::inputs::Lengths;
use super::memory::Memory;
use crate::types::Raw;
use crate::{Attribute, Dtype, Encoding, Error, Kernel, Network, Shape, Tensor, ValueId};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;

/// The values and the calls of one stage of a model, for the lengths of one run.
///
/// It is a [`Network`] whose values have names, so that many small functions can add to it. The model's
/// inputs and weights have theirs already. Lengths are `i64`, so that their arithmetic may pass below zero
/// on its way. Nothing here fails: the run reports the first mistake.
pub struct Graph<'a> {
    network: Network<'a>,
    /// The place of each name among the entries. The check of a model's names uses the same type, so its code is linked once.
    places: BTreeMap<&'static str, usize>,
    entries: Vec<Entry<'a>>,
    lengths: Lengths,
    bindings: Bindings,
    mistake: Option<Error>,
}

#[derive(Clone, Copy)]
enum Entry<'a> {
    /// It becomes a value of the network once a call uses it.
    Unused(Source<'a>),
    Value(Named),
}

#[derive(Clone, Copy)]
struct Named {
    id: ValueId,
    /// Only a value with memory of its own has one.
    form: Option<Form>,
}

/// How a dense value is stored.
#[derive(Clone, Copy, Debug)]
pub(super) struct Form {
    pub(super) encoding: Encoding<'static>,
    pub(super) shape: Shape,
}

impl Form {
    pub(super) fn dtype(&self) -> Dtype {
        self.encoding.storage().dtype()
    }
}

/// What a stage can read without writing it first.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Weight(Tensor<'a>),
    Run(Origin, Form),
}

/// Where a run finds a value.
#[derive(Clone, Copy, Debug)]
pub(super) enum Origin {
    Input(usize),
    Kept(usize),
    RandomState,
}

/// The inputs and the outputs of a stage's network.
#[derive(Debug, Default)]
pub(super) struct Bindings {
    pub(super) read: Vec<(ValueId, Origin)>,
    /// Outputs of the model, each with its name there.
    pub(super) outputs: Vec<Written>,
    pub(super) kept: Vec<Written>,
    /// The names of those kept values that are lengths.
    pub(super) lengths: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Written {
    pub(super) name: &'static str,
    pub(super) id: ValueId,
    pub(super) form: Form,
}

impl Written {
    /// The value in `memory`, as bare elements.
    pub(super) fn in_memory(&self, memory: &mut Memory) -> Result<(ValueId, Raw), Error> {
        Ok((self.id, memory.fitted(self.form.dtype(), self.form.shape)?))
    }
}

impl<'a> Graph<'a> {
    /// Builds the network of a stage.
    pub(super) fn build(
        stage: super::Stage,
        sources: impl Iterator<Item = (&'static str, Source<'a>)>,
        lengths: &Lengths,
    ) -> Result<(Network<'a>, Bindings), Error> {
        let mut graph = Self {
            network: Network::new(),
            places: BTreeMap::new(),
            entries: Vec::new(),
            lengths: Lengths { lens: lengths.lens.clone(), names: lengths.names.clone() },
            bindings: Bindings::default(),
            mistake: None,
        };
        for (name, source) in sources {
            graph.enter(name, Entry::Unused(source));
        }
        stage(&mut graph);
        graph.mistake.map_or(Ok((graph.network, graph.bindings)), Err)
    }

    /// A length that an input names, or that an earlier stage has [read](Self::keep_as_length).
    #[must_use]
    pub fn length(&mut self, name: &str) -> i64 {
        let found = self.lengths.find(name).map(|(len, _)| len as i64);
        self.attempt(name, |_| found.ok_or_else(|| error!(Name, "no length has that name")))
            .unwrap_or(0)
    }

    /// Refuses these lengths unless a condition holds. The error gives `why`, and the lengths.
    pub fn require(&mut self, holds: bool, why: &str) {
        if !holds {
            let error =
                error!(Shape, "these lengths do not fit the model").adding(format_args!(": {why}"));
            self.mistake.get_or_insert(error);
        }
    }

    /// Adds a dense, row-major value for calls to write.
    pub fn value(
        &mut self,
        name: &'static str,
        encoding: impl Into<Encoding<'static>>,
        shape: &[i64],
    ) {
        let encoding = encoding.into();
        self.attempt(name, |graph| {
            let form = Form { encoding, shape: Shape::new(&lens(shape)?)? };
            let id = graph.network.value_with_shape(encoding, &form.shape);
            graph.name(name, Named { id, form: Some(form) })
        });
    }

    /// Names two `u32` for kernels to make random numbers from: the session's [seed](super::Session::with_seed),
    /// and the number of its runs before this one.
    pub fn random_state(&mut self, name: &'static str) {
        let id = self.network.input(Dtype::U32, &[2]);
        self.bindings.read.push((id, Origin::RandomState));
        self.attempt(name, |graph| graph.name(name, Named { id, form: None }));
    }

    /// Adds a call of a kernel. Errors call it by the name of its first output.
    pub fn call(
        &mut self,
        kernel: Kernel,
        inputs: &[&str],
        outputs: &[&str],
        attributes: &[(&str, Attribute<'_>)],
    ) {
        let name = outputs.first().copied().unwrap_or(kernel.name());
        self.attempt(name, |graph| {
            let mut find_all = |names: &[&str]| -> Result<Vec<_>, Error> {
                names.iter().map(|name| Ok(graph.find(name)?.id)).collect()
            };
            let (inputs, outputs) = (find_all(inputs)?, find_all(outputs)?);
            graph.network.node(name, kernel, &inputs, &outputs, attributes);
            Ok(())
        });
    }

    /// Names a view of a value, as [`Network::reshape`] makes it.
    pub fn reshape(&mut self, name: &'static str, of: &str, shape: &[i64]) {
        self.view(name, of, |network, of| Ok(network.reshape(of, &lens(shape)?)));
    }

    /// Names a view of a value, as [`Network::slice`] makes it.
    pub fn slice(
        &mut self,
        name: &'static str,
        of: &str,
        axis: isize,
        range: Range<i64>,
        step: isize,
    ) {
        self.view(name, of, |network, of| {
            let ends =
                if range.is_empty() { lens(&[0, 0]) } else { lens(&[range.start, range.end]) }?;
            Ok(network.slice(of, axis, ends[0]..ends[1], step))
        });
    }

    /// Names a view of a value, as [`Network::broadcast`] makes it.
    pub fn broadcast(&mut self, name: &'static str, of: &str, shape: &[i64]) {
        self.view(name, of, |network, of| Ok(network.broadcast(of, &lens(shape)?)));
    }

    /// Names a view of a value, as [`Network::reinterpret`] makes it.
    pub fn reinterpret(
        &mut self,
        name: &'static str,
        of: &str,
        encoding: impl Into<Encoding<'static>>,
    ) {
        let encoding = encoding.into();
        self.view(name, of, |network, of| Ok(network.reinterpret(of, encoding)));
    }

    /// Names a view of codes, as [`Network::affine_view`] makes it.
    pub fn affine_view(&mut self, name: &'static str, of: &str, scale: &str, zero_point: &str) {
        let found =
            self.attempt(name, |graph| Ok((graph.find(scale)?.id, graph.find(zero_point)?.id)));
        if let Some((scale, zero_point)) = found {
            self.view(name, of, |network, of| Ok(network.affine_view(of, scale, zero_point)));
        }
    }

    /// Cuts an axis of a value into views with these names and lengths, as [`Network::parts`] does.
    pub fn parts(&mut self, of: &str, axis: isize, parts: &[(&'static str, i64)]) {
        self.attempt(of, |graph| {
            let (whole, part_lens) = (graph.find(of)?.id, parts.iter().map(|part| part.1));
            let ids = graph.network.parts(whole, axis, &lens(&part_lens.collect::<Vec<_>>())?);
            parts
                .iter()
                .zip(ids)
                .try_for_each(|(part, id)| graph.name(part.0, Named { id, form: None }))
        });
    }

    /// Makes a [value](Self::value) an output of the model. The shape may be any with as many elements.
    pub fn output(&mut self, output: &'static str, value: &str, shape: &[i64]) {
        self.attempt(output, |graph| {
            let (written, shape) = (graph.written(output, value)?, Shape::new(&lens(shape)?)?);
            let elements = written.form.shape.elements();
            ensure!(
                shape.elements() == elements,
                Shape,
                "its value has {} elements, not {}",
                elements,
                shape.elements()
            );
            graph
                .bindings
                .outputs
                .push(Written { form: Form { shape, ..written.form }, ..written });
            Ok(())
        });
    }

    /// Keeps a [value](Self::value) for later stages, which read it by the same name.
    pub fn keep(&mut self, value: &'static str) {
        let written = self.attempt(value, |graph| graph.written(value, value));
        self.bindings.kept.extend(written);
    }

    /// [Keeps](Self::keep) a value of one `i64`, which later stages also get as the [length](Self::length)
    /// of that name. It must be from 0 to 2^31 - 1.
    pub fn keep_as_length(&mut self, value: &'static str) {
        self.keep(value);
        self.attempt(value, |graph| {
            let form = graph.written(value, value)?.form;
            let is_length =
                form.encoding.storage() == Dtype::I64.into() && form.shape.elements() == 1;
            ensure!(is_length, Unsupported, "a length is one plain i64");
            ensure!(graph.lengths.find(value).is_none(), Name, "a length already has that name");
            graph.bindings.lengths.push(value);
            Ok(())
        });
    }

    /// Does some work unless there has been a mistake, and notes any that it makes.
    fn attempt<T>(
        &mut self,
        name: &str,
        work: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Option<T> {
        if self.mistake.is_some() {
            return None;
        }
        work(self).map_err(|error| self.mistake = Some(error.within(format_args!("`{name}`")))).ok()
    }

    fn view(
        &mut self,
        name: &'static str,
        of: &str,
        make: impl FnOnce(&mut Network<'a>, ValueId) -> Result<ValueId, Error>,
    ) {
        self.attempt(name, |graph| {
            let of = graph.find(of)?.id;
            let id = make(&mut graph.network, of)?;
            graph.name(name, Named { id, form: None })
        });
    }

    fn enter(&mut self, name: &'static str, entry: Entry<'a>) {
        self.places.insert(name, self.entries.len());
        self.entries.push(entry);
    }

    fn name(&mut self, name: &'static str, value: Named) -> Result<(), Error> {
        ensure!(!self.places.contains_key(name), Name, "another value has that name");
        self.enter(name, Entry::Value(value));
        Ok(())
    }

    fn find(&mut self, name: &str) -> Result<Named, Error> {
        let unknown = || error!(Name, "no value has the name").adding(format_args!(" `{name}`"));
        let entry = &mut self.entries[*self.places.get(name).ok_or_else(unknown)?];
        let id = match *entry {
            Entry::Value(value) => return Ok(value),
            Entry::Unused(Source::Weight(tensor)) => self.network.shared_constant(tensor),
            Entry::Unused(Source::Run(origin, form)) => {
                let id = self.network.input(form.encoding, &form.shape);
                self.bindings.read.push((id, origin));
                id
            }
        };
        let value = Named { id, form: None };
        *entry = Entry::Value(value);
        Ok(value)
    }

    /// Makes a value an output of the network.
    fn written(&mut self, name: &'static str, value: &str) -> Result<Written, Error> {
        let Named { id, form: Some(form) } = self.find(value)? else {
            bail!(Network, "only a value that this stage has declared can outlive it")
        };
        self.network.output(id);
        Ok(Written { name, id, form })
    }
}

fn lens(shape: &[i64]) -> Result<Vec<usize>, Error> {
    let len = |&len: &i64| {
        usize::try_from(len).map_err(|_| error!(Shape, "it would have a length of {}", len))
    };
    shape.iter().map(len).collect()
}

impl fmt::Debug for Graph<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("names", &self.places.keys()).finish_non_exhaustive()
    }
}
