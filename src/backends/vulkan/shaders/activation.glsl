// `Activation` of program/operations.h, by its number.

const uint kSilu = 1, kGeluTanh = 2, kGeluErf = 3, kTanh = 4, kSigmoid = 5, kReluSquared = 6;
const uint kClampedSilu = 7;
const float kClampedLimit = 7;

// These two select, because `min` and `clamp` may drop a NaN.
float sigmoid(float x) {
  precise float result = 1 / (1 + exp(x < -80 ? 80 : -x));
  return result;
}
float clamp_partner(float x) { return abs(x) > kClampedLimit ? sign(x) * kClampedLimit : x; }

float activate(uint activation, float x) {
  if (activation == 0) return x;
  if (activation == kTanh) return safe_tanh(x);
  precise float gate;
  if (activation == kGeluErf) {
    // Half of erfc, by formula 7.1.26 of Abramowitz and Stegun.
    precise float t = 1 / (1 + 0.2316419 * abs(x));
    precise float tail = 0.7107068705 + t * (-0.7265760135 + t * 0.5307027145);
    tail = exp(-0.5 * x * x) * t * (0.127414796 + t * (-0.142248368 + t * tail));
    gate = x < 0 ? tail : 1 - tail;
  } else if (activation == kReluSquared) {
    gate = max(x, 0);
  } else {
    if (activation == kClampedSilu && x > kClampedLimit) x = kClampedLimit;
    precise float inner = activation == kClampedSilu ? 1.702 * x : x;
    if (activation == kGeluTanh) inner = 1.5957691216 * (x + 0.044715 * x * x * x);
    gate = sigmoid(inner);
  }
  precise float result = activation == kSigmoid ? gate : x * gate;
  return result;
}
