//! The generated `Model` and `Session`, as a program uses them.

#[path = "../../support/counting.rs"]
mod counting;

use counting::ALLOCATIONS;
use kernelsmith::model::Array;
use kernelsmith::{Error, ErrorKind, Tensor, View};

model!(embedder);
model!(embedder_without_weights);

const ONES: [f32; 8] = [1.0; 8];

fn mask(batch: usize, tokens: usize) -> View<'static, f32> {
    View::new(&ONES[..batch * tokens], &[batch, tokens, 1]).unwrap()
}

#[test]
fn one_build_takes_any_batch_length_and_strides() -> Result<(), Error> {
    let model = embedder::Model::new()?;
    let mut session = model.session();
    let outputs = session.run(View::new(&[4_i64], &[1, 1])?, mask(1, 1))?;
    assert_eq!(
        (&outputs.pooler_output[..], &outputs.rows[..]),
        (&[8.0, 9.0, -1.0][..], &[8.0, 9.0][..])
    );

    // The first sentence is the ids 0 and 2, and the second is 1 and, counted from the end, 4.
    let ids = View::new(&[0_i64, 1, 2, -1], &[2, 2])?.permute(&[1, 0])?;
    let outputs = session.run(ids, View::new(&[1.0_f32, 1.0, 0.0, 1.0], &[2, 2, 1])?)?;
    assert_eq!(outputs.pooler_output[..], [14.0, 16.0, -2.0, 18.0, 19.0, -1.0]);
    assert_eq!(outputs.rows.shape(), [2, 2, 2]);

    assert_eq!(
        session.run(View::new(&[0_i64; 0], &[0, 3])?, mask(0, 3))?.pooler_output.shape(),
        [0, 3]
    );
    Ok(())
}

#[test]
fn a_bad_input_is_named_and_the_session_goes_on() -> Result<(), Error> {
    let model = embedder::Model::new()?;
    let mut session = model.session();
    let ids = |shape: &[usize]| View::new(&[1_i64; 8][..shape.iter().product()], shape).unwrap();
    for (ids, mask, kind, message) in [
        (
            ids(&[2]),
            mask(1, 2),
            ErrorKind::Shape,
            "input `input_ids`: its shape must be [batch, tokens], not [2]",
        ),
        (
            ids(&[1, 3]),
            mask(1, 2),
            ErrorKind::Shape,
            "input `attention_mask`: its shape must be [batch, tokens, 1], not [1, 2, 1], since tokens is 3 in `input_ids`",
        ),
        (ids(&[1, 5]), mask(1, 5), ErrorKind::Shape, "tokens = 5 from `input_ids`"),
        (View::new(&[5_i64], &[1, 1])?, mask(1, 1), ErrorKind::Position, "from `input_ids`"),
    ] {
        let error = session.run(ids, mask).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(message), "{error:?}");
    }
    assert_eq!(session.run(ids(&[1, 1]), mask(1, 1))?.rows[..], [2.0, 3.0]);
    Ok(())
}

#[test]
fn while_lengths_repeat_a_run_allocates_only_its_outputs() -> Result<(), Error> {
    let model = embedder::Model::new()?;
    let (mut session, ids) = (model.session(), [1_i64; 4]);
    let (short, long) = (View::new(&ids[..2], &[1, 2])?, View::new(&ids, &[2, 2])?);
    session.run(short, mask(1, 2))?;
    let mut outputs = session.run(long, mask(2, 2))?;

    let before = ALLOCATIONS.get();
    session.run(short, mask(1, 2))?;
    assert_eq!(ALLOCATIONS.get() - before, 2);
    session.run_into(long, mask(2, 2), &mut outputs)?;
    assert_eq!(ALLOCATIONS.get() - before, 2);
    assert_eq!(outputs.rows[..], [2.0, 3.0].repeat(4));
    Ok(())
}

#[test]
fn an_untyped_run_refuses_an_array_of_another_dtype() -> Result<(), Error> {
    let model = embedder::Model::new()?;
    let inputs = [Tensor::new(View::new(&[1_i64], &[1, 1])?), Tensor::new(mask(1, 1))];
    let (mut bytes, mut rows) = (Array::<u8>::default(), Array::<f32>::default());
    let error = model.session().untyped().run(&inputs, &mut [&mut bytes, &mut rows]).unwrap_err();
    assert_eq!(error.to_string(), "output `/pooler/Output`: it is f32, but the array holds u8");
    Ok(())
}

#[test]
#[cfg(not(target_family = "wasm"))]
fn threads_share_a_model_and_a_pool_changes_no_bit() -> Result<(), Error> {
    let (model, pool) = (embedder::Model::new()?, kernelsmith::Workers::new(3).unwrap());
    let (ids, masks): (Vec<_>, Vec<_>) =
        (0..120_000_i64).map(|number| (number % 5, 1.0 / (number + 1) as f32)).unzip();
    let (ids, masks) = (View::new(&ids, &[40_000, 3])?, View::new(&masks, &[40_000, 3, 1])?);
    let mut pooled = model.session().in_pool(&pool);
    std::thread::scope(|scope| {
        let other = scope.spawn(move || pooled.run(ids, masks));
        assert!(model.session().run(ids, masks)? == other.join().unwrap()?);
        Ok(())
    })
}

#[test]
fn weights_in_a_file_must_be_those_of_the_source() -> Result<(), Error> {
    use embedder_without_weights::Model;
    let file =
        include_bytes!(concat!(env!("OUT_DIR"), "/embedder_without_weights.safetensors")).to_vec();
    let outputs = Model::from_bytes(&file.clone())?
        .session()
        .run(View::new(&[4_i64], &[1, 1])?, mask(1, 1))?;
    assert_eq!(outputs.pooler_output[..], [8.0, 9.0, -1.0]);

    let changed = |place: usize| {
        Vec::from_iter(file.iter().enumerate().map(|(own, byte)| byte ^ u8::from(own == place)))
    };
    for (bytes, cause) in [
        (file[1..].to_vec(), "but this model's have"),
        (changed(40), "not generated with this model's source"),
        (changed(file.len() - 1), "damaged"),
    ] {
        let error = Model::from_bytes(&bytes).unwrap_err();
        assert!(error.kind() == ErrorKind::Weights && error.to_string().contains(cause), "{error}");
    }
    Ok(())
}
