//! Writes the step of a scan or a scatter as a *serial function*, whose tile has steps as rows and lanes as columns.
//!
//! It makes a pass over the steps for each size of *group*: whole chunks of lanes, then registers, and then
//! single lanes. Only lanes that are neighbours can be in vectors. All the passes are one generic function.

use super::data::option;
use super::sweep::{statement, value};
use super::{whole, word};
use crate::ir::{Lane, NodeId, StreamId};
use crate::schedule::{Line, Schedule, Varies};
use crate::stages::Role;
use crate::variants::Variant;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

/// A `SerialFns`: the function, compiled for a variant's types on each backend.
pub(super) fn serial_fns(
    schedule: &Schedule,
    variant: &Variant,
    operand_types: &[TokenStream],
) -> TokenStream {
    let streams = schedule.operand_streams(&schedule.steps[0]).into_iter();
    let types = streams.filter_map(|stream| Some(&operand_types[schedule.operand_of(stream)?.0]));
    let working_type = word(if variant.wide { "f64" } else { "f32" });
    quote!(self::serial!(serial_step #working_type, [#(#types),*]))
}

/// The runtime's `LaneGroup` for a stream at the lane `lane`.
fn open(schedule: &Schedule, role: &Role, stream: StreamId) -> TokenStream {
    let storage = match schedule.streams[stream].whole {
        Some(dtype) => {
            let dtype = word(dtype.rust);
            quote!(Plain<#dtype>)
        }
        None => {
            let generic = format_ident!("A{}", stream.0);
            quote!(#generic)
        }
    };
    let (pointer, writes) = (stream.0, schedule.streams[stream].is_written);
    let is_shared = option(is_shared(schedule, role, stream));
    quote!(LaneGroup::<S, #storage, IS_VECTOR>::open::<#writes>(s, &pointers[#pointer], lane, #is_shared))
}

/// Whether vectors of lanes expect to share one element of a stream, unless that depends on the call.
fn is_shared(schedule: &Schedule, role: &Role, stream: StreamId) -> Option<bool> {
    match (role, schedule.operand_of(stream)) {
        (Role::Scan { are_shared, .. }, Some(operand)) => are_shared[operand.0],
        _ => Some(false),
    }
}

/// The name of the `LaneGroup` of a stream.
fn cursor(stream: StreamId) -> syn::Ident {
    format_ident!("p{}", stream.0)
}

/// Reads a node at a byte `offset` from the cursor of its stream.
fn read(schedule: &Schedule, id: NodeId, stream: StreamId, offset: &TokenStream) -> TokenStream {
    let cursor = cursor(stream);
    match whole::lane(schedule, id) {
        Some(lane) => quote!(#cursor.read_whole::<#lane>(#offset)),
        None => quote!(#cursor.read::<W>(#offset)),
    }
}

fn write(
    schedule: &Schedule,
    (stream, id): (StreamId, NodeId),
    offset: &TokenStream,
) -> TokenStream {
    let (cursor, value) = (cursor(stream), value(id));
    match schedule.body.lane(id) {
        Some(_) => quote!(#cursor.write_whole(#offset, #value);),
        None => quote!(#cursor.write::<W>(#offset, #value);),
    }
}

/// The lines of each step, with each read just before its first use. A read may test whether its lanes share an
/// element, and the optimizer does not move it past such a branch to save a register.
fn varying_lines(schedule: &Schedule) -> Vec<&Line> {
    let lines = schedule.steps[0].lines.iter().filter(|line| line.varies != Varies::Never);
    let (mut unread, computed): (Vec<_>, Vec<_>) = lines.partition(|line| line.stream().is_some());
    let mut ordered = Vec::new();
    for line in computed {
        let arguments = schedule.body.op(line.id).arguments();
        ordered.extend(unread.extract_if(.., |read| arguments.contains(&read.id)));
        ordered.push(line);
    }
    [ordered, unread].concat()
}

pub(super) fn function(schedule: &Schedule, role: &Role) -> TokenStream {
    let [step] = &schedule.steps[..] else { unreachable!("an elementwise body has one step") };
    let generics = schedule.operand_streams(step).into_iter();
    let generics: Vec<_> = generics.map(|stream| format_ident!("A{}", stream.0)).collect();
    let constants = step.lines.iter().filter(|line| line.varies == Varies::Never);
    let constants = constants.map(|line| statement(schedule, line, None));
    let cursors = step.streams().into_iter().map(cursor);
    let opened = step.streams().into_iter().map(|stream| open(schedule, role, stream));
    let open_all = quote!(#(let mut #cursors = #opened;)*);

    // A pass takes `GROUPS` vectors or lanes at a time from `lane` on, and gives the first lane that is left.
    let pass = |s: TokenStream, is_vector: bool, sides: TokenStream, is_flat: bool| quote!(lane = pass::<_, W, #(#generics,)* #is_vector, #sides, #is_flat>(#s, pointers, tile, lane););
    let [chunks, registers] =
        [quote!(s), quote!(s.native())].map(|s| pass(s, true, quote!(1), false));
    let single_lanes = pass(quote!(s.native()), false, quote!(1), false);
    let (loops, before_single_lanes) = match role {
        Role::Scatter(places) => {
            let flat =
                (places.len() == 1).then(|| pass(quote!(s.native()), false, quote!(1), true));
            (
                scatter(schedule, places, &open_all),
                quote!(if tile.lanes == LaneLayout::Flat { #flat }),
            )
        }
        Role::Scan { has_readout: true, .. } => (scan_with_readout(schedule, &open_all), quote!()),
        _ => {
            let several = pass(quote!(s.native()), false, quote!(SERIAL_LANES), false);
            (scan(schedule, &open_all), quote!(if const { S::LANES > 1 } { #several }))
        }
    };
    let are_as_expected = step.streams().into_iter().filter_map(|stream| {
        let (pointer, is_shared) = (stream.0, is_shared(schedule, role, stream)?);
        Some(quote!(pointers[#pointer].is_shared() == #is_shared))
    });
    // The body is sound if each pointer covers the tile, as the runtime promises: the loops stay within the tile's
    // rows and columns, and a scatter's offsets are checked against its axes.
    quote! {
        #[inline(always)]
        unsafe fn pass<S: Simd, W: Work, #(#generics: Codable,)* const IS_VECTOR: bool, const GROUPS: usize, const IS_FLAT: bool>(
            s: S, pointers: &[Pointer], tile: &SerialTile<'_>, mut lane: usize,
        ) -> usize {
            let width = if IS_VECTOR { S::LANES } else { 1 };
            if lane + GROUPS * width > tile.cols { return lane; }
            unsafe {
                #(#constants)*
                #loops
            }
            lane
        }

        #[inline(always)]
        unsafe fn serial_step<S: Simd, W: Work, #(#generics: Codable),*>(s: S, pointers: &[Pointer], tile: &SerialTile<'_>) {
            let mut lane = 0;
            unsafe {
                if tile.lanes == LaneLayout::Dense #(&& #are_as_expected)* {
                    if const { S::LANES > <S::Native as Simd>::LANES } { #chunks }
                    if const { S::LANES > 1 } { #registers }
                }
                #before_single_lanes
                #single_lanes
            }
            let _ = lane;
        }
    }
}

/// The loops of a scan, whose state stays in registers. A step waits for the one before it, so several
/// single lanes take their steps in turn.
fn scan(schedule: &Schedule, open_all: &TokenStream) -> TokenStream {
    let step = &schedule.steps[0];
    let offset = |stream| {
        let cursor = cursor(stream);
        quote!(#cursor.lanes(group))
    };
    let [mut first_states, mut work, mut keep_states] = [const { Vec::new() }; 3];
    for line in varying_lines(schedule) {
        let mut loaded =
            line.stream().map(|stream| read(schedule, line.id, stream, &offset(stream)));
        // The first operands are the parts of the state, in the order of the stores.
        let part = line.stream().and_then(|stream| step.stores.get(schedule.operand_of(stream)?.0));
        if let Some(&(_, next)) = part {
            let (state, next) = (format_ident!("state{}", line.id.0), value(next));
            // `array::from_fn` would put the load in a function that lacks the backend's features.
            first_states.push(quote! {
                let mut group = 0;
                let mut #state = [#loaded; GROUPS];
                while group + 1 < GROUPS { group += 1; #state[group] = #loaded; }
            });
            keep_states.push(quote!(#state[group] = #next;));
            loaded = Some(quote!(#state[group]));
        }
        work.push(statement(schedule, line, loaded));
    }
    work.extend(step.stores.iter().map(|&store| write(schedule, store, &offset(store.0))));
    let cursors = step.streams().into_iter().map(cursor);
    quote! {
        while lane + GROUPS * width <= tile.cols {
            #open_all
            #(#first_states)*
            let mut row = 0;
            while row < tile.rows {
                let mut group = 0;
                while group < GROUPS { #(#work)* #(#keep_states)* group += 1; }
                #(#cursors.next_step();)*
                row += 1;
            }
            lane += GROUPS * width;
        }
    }
}

/// A step that replaces the parts of its state, which go to the `stores`. The two functions give the byte offset
/// in the stream of a part, and in that of a term.
///
/// A part is read through the cursor that writes it. A CPU that sees one address can then pass the number from
/// store to load at no cost.
fn update(
    schedule: &Schedule,
    stores: &[(StreamId, NodeId)],
    in_state: impl Fn(StreamId) -> TokenStream,
    in_term: impl Fn(StreamId) -> TokenStream,
) -> TokenStream {
    let lines = varying_lines(schedule).into_iter().map(|line| {
        let read = line.stream().map(|stream| {
            // The first operands are the parts of the state, in the order of the stores.
            match schedule.operand_of(stream).and_then(|operand| stores.get(operand.0)) {
                Some(&(state, _)) => read(schedule, line.id, state, &in_state(state)),
                None => read(schedule, line.id, stream, &in_term(stream)),
            }
        });
        statement(schedule, line, read)
    });
    let stores = stores.iter().map(|&store| write(schedule, store, &in_state(store.0)));
    lines.chain(stores).collect()
}

/// The loops of a scan whose last result is summed over an axis. That axis is innermost, so the state is in memory.
fn scan_with_readout(schedule: &Schedule, open_all: &TokenStream) -> TokenStream {
    let step = &schedule.steps[0];
    let (&(readout, term), states) = step.stores.split_last().expect("the step has a readout");
    let stride = |stream: StreamId| format_ident!("stride{}", stream.0);
    let offset = |stream: StreamId| {
        let stride = stride(stream);
        quote!(#stride * position as isize)
    };
    let work = update(schedule, states, offset, offset);
    let streams = step.streams();
    let (strides, numbers) =
        (streams.iter().copied().map(stride), streams.iter().map(|stream| stream.0));
    let cursors = streams.iter().copied().map(cursor);
    let (readout, term) = (cursor(readout), value(term));
    quote! {
        #(let #strides = tile.summed_strides[#numbers];)*
        let mut sum = SerialSum::<S, W>::new(s);
        while lane + width <= tile.cols {
            #open_all
            let mut row = 0;
            while row < tile.rows {
                let mut position = 0;
                while position < tile.summed_len {
                    #work
                    sum.add(position, #term);
                    position += 1;
                }
                #readout.write::<W>(0, sum.finish(tile.summed_len));
                #(#cursors.next_step();)*
                row += 1;
            }
            lane += width;
        }
    }
}

/// The loop of a scatter. The pointer of each place follows those of the streams.
fn scatter(schedule: &Schedule, lanes: &[Lane], open_all: &TokenStream) -> TokenStream {
    let step = &schedule.steps[0];
    let names: Vec<_> = (0..lanes.len()).map(|number| format_ident!("place{number}")).collect();
    let offsets: Vec<_> = (0..lanes.len()).map(|number| format_ident!("offset{number}")).collect();
    let numbers = 0..lanes.len();
    let pointers = schedule.streams.len()..;
    let pointers = pointers.take(lanes.len());
    let lanes = lanes.iter().map(|lane| word(lane.name()));
    let offset = |stream| {
        let cursor = cursor(stream);
        quote!(#cursor.elements(offset) + #cursor.lanes(later))
    };
    let work = update(schedule, &step.stores, offset, |stream| {
        let cursor = cursor(stream);
        quote!(#cursor.lanes(later))
    });
    let is_state = |stream: &StreamId| schedule.streams[*stream].is_written;
    let (states, terms): (Vec<_>, Vec<_>) = step.streams().into_iter().partition(is_state);
    let [states, terms] = [states, terms].map(|streams| streams.into_iter().map(cursor));
    quote! {
        #open_all
        #(let mut #names = Places::<#lanes>::open::<IS_FLAT>(&pointers[#pointers], tile.scattered[#numbers]);)*
        let taken = if IS_FLAT { 1 } else { (tile.cols - lane) / width * width };
        let mut row = 0;
        while row < tile.rows {
            if let (#(Some(#offsets),)*) = (#(#names.next_offset(),)*) {
                let (offset, mut later) = (#(#offsets)+*, 0);
                loop {
                    #work
                    later += width;
                    if later == taken { break; }
                    later = s.opaque(later);
                }
            } else {
                rarely();
            }
            #(#terms.next_step();)*
            if !IS_FLAT { #(#states.next_step();)* }
            row += 1;
        }
        lane += taken;
    }
}
