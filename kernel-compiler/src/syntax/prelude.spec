// The helpers that every spec knows. Their polynomials are as accurate as `f32`, in either working type.

fn relu(v) { max(v, 0.0) }

fn sigmoid(v) { 1.0 / (1.0 + exp(-v)) }

// The lower limit keeps -INF from giving NaN.
fn silu(v) { max(v, -3.4e38) / (1.0 + exp(-v)) }

// `v * (1 + erf(v / sqrt(2))) / 2`, to within `3.5e-7 * abs(v)`.
fn gelu(v) {
    // The eighth root of the normal distribution's tail is nearly straight. This one is 0 at 8.
    let a = min(abs(v), 8.0);
    let high = fma(fma(fma(-2.9700115e-7, a, 7.4760355e-6), a, -6.012331e-5), a, 3.3542652e-5);
    let low = fma(fma(fma(high, a, 0.0015062275), a, -0.00067428965), a, -0.031926617);
    let root = fma(fma(low, a, -0.09145781), a, 0.91700405);
    let half_power = (root * root) * (root * root);
    fma(-(a * half_power), half_power, max(v, 0.0))
}

fn softplus(v) { max(v, 0.0) + log1p(exp(-abs(v))) }

fn mean_over(axes, v) { sum_over(axes, v) / len(axes) }

// The special cases are those of C's `pow`.
fn pow(x, y) {
    let is_one = y == 0.0 || abs(x) == 1.0 && (x > 0.0 || abs(y) == INF);
    let size = if is_one { 1.0 } else { exp2(y * log2(abs(x))) };
    let (is_whole, is_even) = (floor(y) == y, floor(y / 2.0) == y / 2.0);
    if is_whole {
        if is_even { size } else { copysign(size, x) }
    } else if x < 0.0 && x > -INF {
        sqrt(x)
    } else {
        size
    }
}

fn log10(v) { log(v) / 2.302585092994046 }

// What the rounding of `1 + v` left out scales its logarithm.
fn log1p(v) {
    let u = 1.0 + v;
    if u == 1.0 || v == INF { v } else { log(u) * (v / (u - 1.0)) }
}

// Near 0 the subtraction would cancel, so the series takes over.
fn expm1(v) {
    let high = fma(fma(fma(1.0 / 5040.0, v, 1.0 / 720.0), v, 1.0 / 120.0), v, 1.0 / 24.0);
    if abs(v) < 0.35 { v * fma(fma(fma(high, v, 1.0 / 6.0), v, 0.5), v, 1.0) } else { exp(v) - 1.0 }
}

// The angle is found in the first octant, by a minimax polynomial, and then mirrored.
fn atan2(y, x) {
    let (short, long) = (min(abs(x), abs(y)), max(abs(x), abs(y)));
    let slope = if long == 0.0 { 0.0 } else if short == INF { 1.0 } else { short / long };
    let square = slope * slope;
    let high = fma(fma(fma(0.002920686, square, -0.016367905), square, 0.043211825), square, -0.07552212);
    let low = fma(fma(fma(fma(high, square, 0.10666004), square, -0.14211056), square, 0.19993773), square, -0.33333153);
    let octant = fma(low * square, slope, slope);
    let quadrant = if abs(y) > abs(x) { 1.5707963267948966 - octant } else { octant };
    copysign(if copysign(1.0, x) < 0.0 { 3.141592653589793 - quadrant } else { quadrant }, y)
}
