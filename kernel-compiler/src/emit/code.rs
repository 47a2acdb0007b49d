//! Compiles the steps for each variant, and writes the two ways to find a variant's code.

use super::data::option;
use super::tile::{self, Shape};
use super::{data, serial, split, word};
use crate::check::Checked;
use crate::compile::{Class, Program, Stage, Tier};
use crate::dtype::{Dtype, Granularity, Storage};
use crate::format::FormatName;
use crate::ir::{Op, StreamId};
use crate::ranges::{Range, Ranges};
use crate::schedule::{Schedule, Step, StepKind};
use crate::stages::Role;
use crate::variants::Variant;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use std::collections::{BTreeMap, BTreeSet};

/// Constants that variants share. Each distinct value is defined once, in the order first met.
#[derive(Default)]
struct Constants {
    names: BTreeMap<String, syn::Ident>,
    definitions: TokenStream,
}

impl Constants {
    /// The name of the constant with a value. If the value is new, `define` writes its item.
    fn intern(
        &mut self,
        prefix: &str,
        value: &TokenStream,
        define: impl FnOnce(&syn::Ident) -> TokenStream,
    ) -> syn::Ident {
        let fresh = format_ident!("{prefix}{}", self.names.len());
        let name = self.names.entry(value.to_string()).or_insert_with(|| {
            self.definitions.extend(define(&fresh));
            fresh
        });
        name.clone()
    }
}

/// What the `Machine` of each variant refers to, beside its own steps.
#[derive(Default)]
struct Links<'a> {
    /// For each stage, the path of its `Machine` in each variant.
    stages: &'a [Vec<TokenStream>],
    /// The path of the `Machine` in wider lanes, for each variant. It is empty if there is none.
    wider: &'a [TokenStream],
    /// The path from the machines to the kernel's module, unless they never run on codes.
    to_kernel: Option<&'a TokenStream>,
    is_pipeline: bool,
}

/// The name, in a kernel's module, of the `Machine` of a variant that runs on the codes of others.
fn on_codes_name(variant: usize) -> syn::Ident {
    format_ident!("ON_CODES{variant}")
}

/// The tile functions of a program, and the name of the constant that is each variant's `Machine`.
/// Variants that differ only in scheme or granularity share their code.
fn machines(
    Program { checked, schedule }: &Program<'_>,
    role: &Role,
    variants: &[Variant],
    links: &Links<'_>,
) -> (TokenStream, Vec<syn::Ident>) {
    let varying_scales = varying_scales(variants);
    let mut constants = Constants::default();
    let mut functions = BTreeSet::new();
    let mut machines = Vec::new();
    for (variant_number, variant) in variants.iter().enumerate() {
        let operand_types = operand_types(checked, schedule, variant, &varying_scales);
        let mut steps = Vec::new();
        for (step_number, step) in
            schedule.steps.iter().enumerate().filter(|_| *role == Role::Tiled)
        {
            let mut tiles = Vec::new();
            for shape in tile_shapes(schedule, step, &variant.storages) {
                functions.insert((step_number, shape));
                functions.insert((step_number, shape.unsplit()));
                tiles.push(tile_fns(schedule, step_number, shape, variant, &operand_types));
            }
            let names = tiles.iter().map(|value| {
                constants.intern("TILES", value, |name| quote!(const #name: TileFns = #value;))
            });
            let names: Vec<_> = names.collect();
            steps.push(quote!(&[#(#names),*]));
        }
        let stages: Vec<_> =
            links.stages.iter().map(|machines| &machines[variant_number]).collect();
        let wider = option(links.wider.get(variant_number));
        let on_codes = links.to_kernel.zip(variant.on_codes.map(on_codes_name));
        let rewrites = rewrites(checked, schedule, links, on_codes.is_some());
        let on_codes = option(on_codes.map(|(module, name)| quote!(#module::#name)));
        let serial = option(
            (*role != Role::Tiled)
                .then(|| serial::serial_fns(schedule, variant, &operand_types))
                .map(|value| {
                    constants.intern(
                        "SERIAL",
                        &value,
                        |name| quote!(const #name: &SerialFns = &#value;),
                    )
                }),
        );
        let linked = quote!(serial: #serial, rewrites: #rewrites, stages: &[#(#stages),*], wider: #wider, on_codes: #on_codes);
        let value = machine(checked, schedule, variant, &steps, &linked);
        let define = |name: &_| quote!(pub(super) const #name: &Machine = #value;);
        machines.push(constants.intern("MACHINE", &value, define));
    }
    let functions =
        functions.into_iter().map(|(step, shape)| tile::function(schedule, step, shape));
    let serial = (*role != Role::Tiled).then(|| serial::function(schedule, role));
    let definitions = constants.definitions;
    (quote!(#(#functions)* #serial #definitions), machines)
}

/// Each operand and dtype that has more than one scale in some variant.
fn varying_scales(variants: &[Variant]) -> BTreeSet<(usize, Dtype)> {
    variants
        .iter()
        .flat_map(|variant| variant.storages.iter().enumerate())
        .filter(|(_, storage)| storage.granularity > Some(Granularity::PerTensor))
        .map(|(operand, storage)| (operand, storage.dtype))
        .collect()
}

/// For each operand of a variant, the runtime's type that loads or stores its elements.
fn operand_types(
    checked: &Checked<'_>,
    schedule: &Schedule,
    Variant { storages, has_f64_output, .. }: &Variant,
    varying_scales: &BTreeSet<(usize, Dtype)>,
) -> Vec<TokenStream> {
    let inputs = checked.signature.inputs;
    let tame_outputs = tame_outputs(checked, schedule, storages);
    let operand_type = |(operand, storage): (usize, &Storage)| {
        let dtype = word(storage.dtype.rust);
        if storage.granularity.is_some() {
            let scale_may_vary = varying_scales.contains(&(operand, storage.dtype));
            quote!(Scaled<#dtype, #scale_may_vary>)
        } else if operand < inputs && storage.is_plain("i64") && !has_f64_output {
            // The load rounds to odd, so that the narrower store's rounding acts as the only one.
            quote!(Odd)
        } else if tame_outputs.contains(&operand) {
            quote!(Plain<#dtype, true>)
        } else {
            quote!(Plain<#dtype>)
        }
    };
    storages.iter().enumerate().map(operand_type).collect()
}

/// The outputs of a variant that are plain integers, and need no clamp or check for NaN.
fn tame_outputs(checked: &Checked<'_>, schedule: &Schedule, storages: &[Storage]) -> Vec<usize> {
    let inputs = &storages[..checked.signature.inputs];
    let input_ranges: Vec<_> = inputs.iter().map(|&input| Range::of_storages(&[input])).collect();
    let mut ranges = Ranges::new(&input_ranges);
    let mut tame = Vec::from_iter(checked.signature.inputs..storages.len());
    for (target, &result) in checked.targets.iter().zip(&schedule.body.results) {
        let output = storages[target.operand.0];
        let is_bounded = output.granularity.is_none() && output.dtype.bounds.is_some();
        if !is_bounded || !ranges.of(&schedule.body, result).is_tame() {
            tame.retain(|&operand| operand != target.operand.0);
        }
    }
    tame
}

/// The shapes that a step has a tile function for. A product has none: the runtime has its code.
fn tile_shapes(schedule: &Schedule, step: &Step, storages: &[Storage]) -> Vec<Shape> {
    if schedule.frames[step.frame].is_product {
        return Vec::new();
    }
    let is_quantized = |stream| {
        schedule.operand_of(stream).is_some_and(|operand| storages[operand.0].granularity.is_some())
    };
    let along = Shape::Along(split::cut(schedule, step, is_quantized));
    if schedule.has_list(step) { vec![along, Shape::Across] } else { vec![along] }
}

/// A `TileFns`: a step's generic tile function, compiled for a variant's types on each backend.
fn tile_fns(
    schedule: &Schedule,
    step_number: usize,
    shape: Shape,
    variant: &Variant,
    operand_types: &[TokenStream],
) -> TokenStream {
    let step = &schedule.steps[step_number];
    let function = tile::function_name(step_number, shape);
    let shared = tile::shared_name(step_number, shape);
    let working_type = word(if variant.wide { "f64" } else { "f32" });
    let streams = tile::steps_of(schedule, step, shape).into_iter().flat_map(|step| {
        schedule.operand_streams(step).into_iter().map(move |stream| {
            let operand_type = schedule.operand_of(stream).map(|operand| &operand_types[operand.0]);
            let coder = coder(schedule, step, stream);
            quote!(#operand_type => #coder)
        })
    });
    quote!(self::tiles!(#function #shared #working_type, [#(#streams),*]))
}

/// A `Machine`: all the code of one variant.
fn machine(
    checked: &Checked<'_>,
    schedule: &Schedule,
    variant: &Variant,
    steps: &[TokenStream],
    linked: &TokenStream,
) -> TokenStream {
    let Variant { storages, wide, .. } = variant;
    let multiplier = multiplier(schedule, storages).map(|name| quote!(self::multiplier!(#name)));
    let multiplier = option(multiplier);
    let has_product = schedule.frames.iter().any(|frame| frame.is_product);
    let inputs = &storages[..checked.signature.inputs];
    let reads_format = inputs.iter().any(|input| input.format.is_some());
    let block_kernels = option((has_product && reads_format).then(|| quote!(block_kernels)));
    quote! {
        &Machine {
            program: PROGRAM,
            wide: #wide,
            steps: &[#(#steps),*],
            multiplier: #multiplier,
            block_kernels: #block_kernels,
            #linked
        }
    }
}

/// The runtime's name for the smallest set of microkernels that serves every product of a variant.
fn multiplier(schedule: &Schedule, storages: &[Storage]) -> Option<syn::Ident> {
    let storage_of = |stream| schedule.operand_of(stream).map(|operand| storages[operand.0]);
    let sets = schedule.steps.iter().filter_map(|step| {
        let StepKind::Product([left, right, _]) = step.kind else { return None };
        let is_plain_f32 = |stream| {
            storage_of(stream).is_none_or(|storage| storage.is_plain("f32"))
                && schedule.access_of(stream).is_none_or(|access| access.picks.is_empty())
        };
        Some(match is_plain_f32(left) && is_plain_f32(right) {
            true => "F32_PRODUCTS",
            false => microkernel_set(storage_of(left), storage_of(right)),
        })
    });
    let serving_both = |so_far, next| match (so_far, next) {
        _ if so_far == next => so_far,
        ("F32_PRODUCTS", "FLOAT_PRODUCTS") | ("FLOAT_PRODUCTS", "F32_PRODUCTS") => "FLOAT_PRODUCTS",
        _ => "ALL_PRODUCTS",
    };
    sets.reduce(serving_both).map(word)
}

/// The microkernels for one product. A side with no storage is computed, and so is a float.
fn microkernel_set(left: Option<Storage>, right: Option<Storage>) -> &'static str {
    let (Some(left), Some(right)) = (left, right) else { return "FLOAT_PRODUCTS" };
    if left.dtype.is_integer() && right.dtype.is_integer() {
        let narrowest = left.dtype.bits.min(right.dtype.bits);
        if narrowest == 8 { "BYTE_PRODUCTS" } else { "INTEGER_PRODUCTS" }
    } else if left.format.is_some() || right.format.is_some() {
        "ALL_PRODUCTS"
    } else {
        "FLOAT_PRODUCTS"
    }
}

/// The ways in which the runtime may run a call of a program as several.
fn rewrites(
    checked: &Checked<'_>,
    schedule: &Schedule,
    links: &Links<'_>,
    runs_on_codes: bool,
) -> TokenStream {
    if links.is_pipeline {
        return quote!(&[&PIPELINE]);
    }
    let is_strided_product = |(_, op): (_, &Op)| match op {
        Op::Dot(list, sides) => {
            sides.iter().any(|&side| checked.body.is_strided_window(schedule.body.op(side), list))
        }
        _ => false,
    };
    let on_codes = runs_on_codes.then(|| quote!(&ON_CODES,));
    // Stages leave out the picks that are only checked.
    let has_checks = checked.body.ops().any(|(_, op)| matches!(op, Op::Checked(..)));
    let stages = if has_checks { quote!(&CHECKED_STAGES,) } else { quote!(&STAGES,) };
    let stages = (!links.stages.is_empty()).then_some(stages);
    let remainders = schedule.body.ops().any(is_strided_product).then(|| quote!(&REMAINDERS));
    quote!(&[#on_codes #stages #remainders])
}

/// A module with some items, and the paths of its `machines`.
fn module(
    root: &TokenStream,
    name: &syn::Ident,
    items: &TokenStream,
    machines: &[syn::Ident],
) -> (TokenStream, Vec<TokenStream>) {
    let module = quote!(mod #name { use #root::__private::prelude::*; #items });
    (module, machines.iter().map(|machine| quote!(#name::#machine)).collect())
}

/// A module with the code of a stage, and the path of its `Machine` for each variant of its kernel.
fn stage_module(
    root: &TokenStream,
    variants: &[Variant],
    (number, stage): (usize, &Stage<'_>),
) -> (TokenStream, Vec<TokenStream>) {
    let variants: Vec<_> = variants.iter().map(|variant| variant.of_stage(stage)).collect();
    let program = data::program(&stage.program, None);
    let (code, machines) = machines(&stage.program, &stage.role, &variants, &Links::default());
    module(root, &format_ident!("stage{number}"), &quote!(#program #code), &machines)
}

/// The items of one tier of a class, and the name of its `Machine` for each variant.
fn tier_items(
    root: &TokenStream,
    variants: &[Variant],
    tier: &Tier<'_>,
    wider: &[TokenStream],
    to_kernel: Option<&TokenStream>,
) -> (TokenStream, Vec<syn::Ident>) {
    let (modules, stages): (Vec<_>, Vec<_>) =
        tier.stages.iter().enumerate().map(|stage| stage_module(root, variants, stage)).unzip();
    let program = data::program(&tier.main, Some(tier));
    let links = Links { stages: &stages, wider, to_kernel, is_pipeline: tier.pipeline.is_some() };
    let (code, machines) = machines(&tier.main, &Role::Tiled, variants, &links);
    (quote!(#program #(#modules)* #code), machines)
}

/// The items of a class, and the name of the `Machine` that each of its variants tries first.
fn class_items(
    root: &TokenStream,
    variants: &[Variant],
    class: &Class<'_>,
    to_kernel: &TokenStream,
) -> (TokenStream, Vec<syn::Ident>) {
    let variants: Vec<_> = class.variants.iter().map(|&number| variants[number].clone()).collect();
    let (wide, wider) = class.tiers.get(1).map_or_else(Default::default, |tier| {
        let (items, machines) = tier_items(root, &variants, tier, &[], None);
        module(root, &word("wide"), &items, &machines)
    });
    let (items, machines) = tier_items(root, &variants, &class.tiers[0], &wider, Some(to_kernel));
    (quote!(#items #wide), machines)
}

/// The machine code of a kernel, and the two ways to it: a trait for the typed call, and a table for
/// the dynamic one. The first class is in the kernel's own module.
pub(super) fn code(root: &TokenStream, variants: &[Variant], classes: &[Class<'_>]) -> TokenStream {
    let mut code = TokenStream::new();
    let mut machines = BTreeMap::new();
    for (number, class) in classes.iter().enumerate() {
        let to_kernel = if number == 0 { quote!(self) } else { quote!(super) };
        let (items, names) = class_items(root, variants, class, &to_kernel);
        let (items, paths) = match number {
            0 => (items, names.iter().map(|name| quote!(#name)).collect()),
            _ => module(root, &format_ident!("class{number}"), &items, &names),
        };
        code.extend(items);
        machines.extend(class.variants.iter().copied().zip(paths));
    }
    for plain in BTreeSet::from_iter(variants.iter().filter_map(|variant| variant.on_codes)) {
        let (name, machine) = (on_codes_name(plain), &machines[&plain]);
        code.extend(quote!(const #name: &Machine = #machine;));
    }
    let mut constants = Constants::default();
    let mut implementations = Vec::new();
    let mut table = Vec::new();
    let declared = variants.iter().take_while(|variant| !variant.is_hidden);
    for (Variant { storages, .. }, machine) in declared.zip(machines.values()) {
        let mut names = Vec::new();
        for &storage in storages {
            let value = storage_value(root, storage);
            let define = |name: &_| quote!(const #name: Storage = #value;);
            names.push(constants.intern("STORAGE", &value, define));
        }
        let compiled = quote!(unsafe { Compiled::new(&[#(#names),*], #machine) });
        implementations.push(takes_impl(root, storages, &compiled));
        table.push(compiled);
    }
    let storage_constants = constants.definitions;
    let decoys = decoys(variants[0].storages.len());
    quote! {
        #code
        #storage_constants
        #(#implementations)*
        #decoys
        const VARIANTS: &[Compiled] = &[#(#table),*];
    }
}

/// The implementation by which the typed call finds a variant from the types of its operands.
fn takes_impl(root: &TokenStream, storages: &[Storage], compiled: &TokenStream) -> TokenStream {
    let affine_operands = (0..storages.len()).filter(|&operand| storages[operand].is_affine);
    let schemes = affine_operands.map(scheme_parameter);
    let types =
        storages.iter().enumerate().map(|(operand, &storage)| marker(root, operand, storage));
    quote! {
        unsafe impl<#(#schemes),*> Takes<(#(#types,)*)> for Marker { const VARIANT: Compiled = #compiled; }
    }
}

/// An affine operand takes symmetric codes too, so its scheme is a type parameter.
fn scheme_parameter(operand: usize) -> syn::Ident {
    format_ident!("S{operand}")
}

/// The runtime's function that loads or stores a stream's chunks on the `scalar` backend.
fn coder(schedule: &Schedule, step: &Step, stream: StreamId) -> syn::Ident {
    word(match step.stores.iter().find(|(written, _)| *written == stream) {
        None => "read_chunk",
        Some(&(_, id)) if schedule.body.is_position(id) => "write_positions",
        Some(_) => "write_chunk",
    })
}

/// Two implementations that no call can use, but that fit any call until its last operand is known.
///
/// Otherwise rustc settles on the one variant that fits the first operands, and reports a wrong
/// later one as a mismatch of hidden types, without the signature.
fn decoys(operands: usize) -> TokenStream {
    let others: Vec<_> = (1..operands).map(|i| format_ident!("T{i}")).collect();
    let decoy = |last| {
        quote! {
            pub enum #last {}
            unsafe impl<#(#others),*> Takes<(#(#others,)* #last,)> for Marker { const VARIANT: Compiled = ::core::unreachable!(); }
        }
    };
    ["Decoy0", "Decoy1"].map(word).map(decoy).into_iter().collect()
}

fn format_type(root: &TokenStream, format: FormatName) -> TokenStream {
    let name = word(&format.name.to_uppercase());
    if format.is_own { quote!(super::#name) } else { quote!(#root::formats::#name) }
}

/// A storage as a Rust type.
fn marker(root: &TokenStream, operand: usize, storage: Storage) -> TokenStream {
    let dtype = word(storage.dtype.rust);
    let Some(granularity) = storage.granularity.map(|granularity| word(granularity.rust())) else {
        return storage.format.map_or(quote!(#dtype), |format| format_type(root, format));
    };
    let scheme = if storage.is_affine { scheme_parameter(operand) } else { word("Symmetric") };
    quote!(Quant<#scheme, #dtype, #granularity>)
}

/// A storage as a value of the runtime's `Storage`.
fn storage_value(root: &TokenStream, storage: Storage) -> TokenStream {
    if let Some(format) = storage.format.map(|format| format_type(root, format)) {
        return quote!(Storage::blocks(<#format as BlockFormat>::FORMAT));
    }
    let dtype = word(storage.dtype.variant);
    let scheme = word(storage.scheme());
    match storage.granularity.map(|granularity| word(granularity.rust())) {
        None => quote!(Storage::plain(Dtype::#dtype)),
        Some(granularity) => quote!(Storage::#scheme(Dtype::#dtype, Granularity::#granularity)),
    }
}
