//! Windows over products and products of products, as one kernel over their parts.

use crate::compare;
use crate::support::{Data, Random};
use kernelsmith::{Error, Packed, kernel};

kernel! {
    fn relu6(v) { clamp(v, 0.0, 6.0) }
    fn around(v, h, w, r, s) { v[h = h + r - 1, w = w + s - 1, else 0.0] }

    fn expand(x: f32[h, w, k], up: f32[c, k], bias: f32[c]) -> f32[h, w, c] { relu6(dot(k, x, up) + bias) }
    fn depthwise(x: f32[h, w, c], filter: f32[r, s, c], bias: f32[c]) -> f32[h, w, c] {
        relu6(dot([r, s], around(x, h, w, r, s), filter) + bias)
    }
    fn project(x: f32[h, w, c], down: f32[o, c]) -> f32[h, w, o] { dot(c, x, down) }
    fn block(x: f32[h, w, k], up: f32[c, k], filter: f32[r, s, c], bias: f32[c], down: f32[o, c]) -> f32[h, w, o] {
        let expanded = relu6(dot(k, x, up) + bias);
        dot(c, relu6(dot([r, s], around(expanded, h, w, r, s), filter) + bias), down)
    }

    fn conv(x: f32[h, w, k], first: f32[c, r, s, k]) -> f32[h, w, c] {
        max(dot([r, s, k], around(x, h, w, r, s), first), 0.0)
    }
    fn two_convs(x: f32[h, w, k], first: f32[c, r, s, k], second: f32[o, p, q, c]) -> f32[h, w, o] {
        let hidden = max(dot([r, s, k], around(x, h, w, r, s), first), 0.0);
        max(dot([p, q, c], around(hidden, h, w, p, q), second), 0.0)
    }
    fn pool(x: f32[h, w, c]) -> f32[i, j, c] where p = 2, q = 2 { max_over([p, q], x[h = 2 * i + p, w = 2 * j + q]) }
    fn pooled_conv(x: f32[h, w, k], first: f32[c, r, s, k]) -> f32[i, j, c] where p = 2, q = 2 {
        max_over([p, q], max(dot([r, s, k], around(x, h, w, r, s), first), 0.0)[h = 2 * i + p, w = 2 * j + q])
    }
    fn mlp(x: f32[h, w, k], up: f32[c, k], bias: f32[c], down: f32[o, c]) -> f32[h, w, o] {
        dot(c, relu6(dot(k, x, up) + bias), down)
    }
}

pub fn mobilenet_blocks() -> Result<(), Error> {
    let mut random = Random::default();
    for [side, outer, hidden] in
        [[112, 16, 96], [56, 24, 144], [28, 32, 192], [14, 96, 576], [7, 160, 960]]
    {
        let x = random.normal(&[side, side, outer]);
        let up = Packed::new(random.normal(&[hidden, outer]).view(), 1)?;
        let down = Packed::new(random.normal(&[outer, hidden]).view(), 1)?;
        let (filter, bias) = (random.normal(&[3, 3, hidden]), random.normal(&[hidden]));
        let [mut a, mut b] = [(); 2].map(|()| Data::<f32>::zeros(&[side, side, hidden]));
        let [mut y, mut z] = [(); 2].map(|()| Data::<f32>::zeros(&[side, side, outer]));
        let fused = &mut || block(x.view(), &up, filter.view(), bias.view(), &down, y.view_mut());
        let parts = &mut || {
            expand(x.view(), &up, bias.view(), a.view_mut())?;
            depthwise(a.view(), filter.view(), bias.view(), b.view_mut())?;
            project(b.view(), &down, z.view_mut())
        };
        compare(
            &format!("A MobileNet block, {side} x {side} x {hidden}, over its parts"),
            (fused, 1),
            (parts, 1),
        )?;
    }
    Ok(())
}

pub fn other_chains() -> Result<(), Error> {
    let mut random = Random::default();
    for [side, channels] in [[112, 32], [56, 64], [14, 256]] {
        let x = random.normal(&[side, side, channels]);
        let filters = Packed::over(random.normal(&[channels, 3, 3, channels]).view(), &[1, 2, 3])?;
        let [mut a, mut y, mut z] = [(); 3].map(|()| Data::<f32>::zeros(&[side, side, channels]));
        let fused = &mut || two_convs(x.view(), &filters, &filters, y.view_mut());
        let parts = &mut || {
            conv(x.view(), &filters, a.view_mut())
                .and_then(|()| conv(a.view(), &filters, z.view_mut()))
        };
        compare(
            &format!("Two 3 x 3 convolutions, {side} x {side} x {channels}, over their parts"),
            (fused, 1),
            (parts, 1),
        )?;

        let [mut y, mut z] = [(); 2].map(|()| Data::<f32>::zeros(&[side / 2, side / 2, channels]));
        let fused = &mut || pooled_conv(x.view(), &filters, y.view_mut());
        let parts = &mut || {
            conv(x.view(), &filters, a.view_mut()).and_then(|()| pool(a.view(), z.view_mut()))
        };
        compare(
            &format!("A pool of a convolution, {side} x {side} x {channels}, over its parts"),
            (fused, 1),
            (parts, 1),
        )?;
    }
    for [rows, outer, hidden] in [
        [1, 576, 1536],
        [8, 64, 256],
        [128, 384, 1536],
        [197, 768, 3072],
        [3136, 24, 144],
        [3136, 96, 384],
    ] {
        let (x, bias) = (random.normal(&[1, rows, outer]), random.normal(&[hidden]));
        let up = Packed::new(random.normal(&[hidden, outer]).view(), 1)?;
        let down = Packed::new(random.normal(&[outer, hidden]).view(), 1)?;
        let mut a = Data::<f32>::zeros(&[1, rows, hidden]);
        let [mut y, mut z] = [(); 2].map(|()| Data::<f32>::zeros(&[1, rows, outer]));
        let fused = &mut || mlp(x.view(), &up, bias.view(), &down, y.view_mut());
        let parts = &mut || {
            expand(x.view(), &up, bias.view(), a.view_mut())
                .and_then(|()| project(a.view(), &down, z.view_mut()))
        };
        compare(
            &format!("An MLP, {rows} x {outer} x {hidden}, over its parts"),
            (fused, 1),
            (parts, 1),
        )?;
    }
    Ok(())
}
