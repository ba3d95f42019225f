#include "optim/registry.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace trainer {
namespace {

using Numbers = std::vector<double>;

float narrow(double value) { return static_cast<float>(value); }
float inverse_bias(double beta, double step) { return narrow(1 / (1 - std::pow(beta, step))); }
float inverse_root_bias(double beta, double step) { return narrow(1 / std::sqrt(1 - std::pow(beta, step))); }
std::string only_if(bool kept, const char* slot) { return kept ? slot : ""; }

AdamMoments adam_moments(const MethodRequest& request, bool l2, const std::string& prefix = "") {
  const OptimizerArguments& a = request.arguments;
  const double beta1 = a.number(prefix + "betas", 0);
  const double beta2 = a.number(prefix + "betas", 1);
  const bool corrects = !a.has("bias_correction") || a.flag("bias_correction");
  return {.first = Average(beta1),
          .second = Average(beta2),
          .inverse_bias1 = corrects ? inverse_bias(beta1, request.step) : 1,
          .inverse_root_bias2 = corrects ? inverse_root_bias(beta2, request.step) : 1,
          .epsilon = narrow(a.number(prefix + "eps")),
          .l2 = l2 ? 1.0F : 0.0F};
}

Method adam_with(const MethodRequest& request, const AdamMoments& moments) {
  if (request.arguments.flag("amsgrad"))
    return {AdamRule<true>{{}, moments}, {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"}};
  return {AdamRule<false>{{}, moments}, {"exp_avg", "exp_avg_sq"}};
}

Method adam(const MethodRequest& request) { return adam_with(request, adam_moments(request, /*l2=*/true)); }
Method adamw(const MethodRequest& request) { return adam_with(request, adam_moments(request, /*l2=*/false)); }
Method fused_adam(const MethodRequest& request) {
  return adam_with(request, adam_moments(request, !request.arguments.flag("adam_w_mode")));
}

Method sgd(const MethodRequest& request) {
  const OptimizerArguments& a = request.arguments;
  const double momentum = a.number("momentum");
  const double weight = request.step == 1 || momentum == 0 ? 1 : 1 - a.number("dampening");
  return {SgdRule{{}, {momentum, weight}, a.flag("nesterov")}, {only_if(momentum != 0, "momentum_buffer")}};
}

Method adadelta(const MethodRequest& request) {
  const OptimizerArguments& a = request.arguments;
  return {AdadeltaRule{{}, Average(a.number("rho")), narrow(a.number("eps"))}, {"square_avg", "acc_delta"}};
}

Method adamax(const MethodRequest& request) {
  const AdamMoments m = adam_moments(request, /*l2=*/true);
  return {AdamaxRule{{}, m.first, m.second.keep, m.inverse_bias1, m.epsilon}, {"exp_avg", "exp_inf"}};
}

Method adagrad(const MethodRequest& request) {
  const OptimizerArguments& a = request.arguments;
  return {AdagradRule{.rate_factor = narrow(1 / (1 + (request.step - 1) * a.number("lr_decay"))),
                      .start = narrow(request.step == 1 ? a.number("initial_accumulator_value") : 0),
                      .epsilon = narrow(a.number("eps"))},
          {"sum"}};
}

Method rmsprop(const MethodRequest& request) {
  const OptimizerArguments& a = request.arguments;
  const Average average(a.number("alpha"));
  return {RmspropRule{.square = average,
                      .center = a.flag("centered") ? average : Average(0, 0),
                      .momentum = narrow(a.number("momentum")),
                      .epsilon = narrow(a.number("eps"))},
          {"square_avg", only_if(a.number("momentum") != 0, "momentum_buffer"),
           only_if(a.flag("centered"), "grad_avg")}};
}

Method rprop(const MethodRequest& request) {
  const OptimizerArguments& a = request.arguments;
  return {RpropRule{.shrink = narrow(a.number("etas", 0)),
                    .grow = narrow(a.number("etas", 1)),
                    .least = narrow(a.number("step_sizes", 0)),
                    .most = narrow(a.number("step_sizes", 1)),
                    .first = request.step == 1},
          {"prev", "step_size"}};
}

Method novograd(const MethodRequest& request) {
  const OptimizerArguments& a = request.arguments;
  const double beta1 = a.number("betas", 0);
  return {NovogradRule{.first = {beta1, a.flag("grad_averaging") ? 1 - beta1 : 1},
                       .second = Average(a.number("betas", 1)),
                       .epsilon = narrow(a.number("eps")),
                       .luc_trust = narrow(a.number("luc_trust")),
                       .luc_epsilon = narrow(a.number("luc_eps")),
                       .amsgrad = a.flag("amsgrad"),
                       .luc = a.flag("luc")},
          {"exp_avg"},
          {"norm_avg_sq", "max_norm_avg_sq"}};
}

template <bool kMatrix>
Method adafactor_of(const MethodRequest& request) {
  const OptimizerArguments& a = request.arguments;
  return {AdafactorRule<kMatrix>{.first = Average(a.number("beta1")),
                                 .second = Average(1 - std::pow(request.step, a.number("decay_rate"))),
                                 .square_epsilon = narrow(a.number("eps", 0)),
                                 .scale_epsilon = narrow(a.number("eps", 1)),
                                 .clip_threshold = narrow(a.number("clip_threshold")),
                                 .scale_parameter = a.flag("scale_parameter")},
          {only_if(a.has("beta1"), "exp_avg"), only_if(!kMatrix, "exp_avg_sq")}};
}

Method adafactor(const MethodRequest& request) {
  return request.kind == TensorKind::kVector ? adafactor_of<false>(request) : adafactor_of<true>(request);
}

Method adan(const MethodRequest& request) {
  const OptimizerArguments& a = request.arguments;
  return {AdanRule{.first = Average(a.number("betas", 0)),
                   .difference = Average(a.number("betas", 1)),
                   .second = Average(a.number("betas", 2)),
                   .inverse_bias1 = inverse_bias(a.number("betas", 0), request.step),
                   .inverse_bias2 = inverse_bias(a.number("betas", 1), request.step),
                   .inverse_root_bias3 = inverse_root_bias(a.number("betas", 2), request.step),
                   .epsilon = narrow(a.number("eps")),
                   .has_previous = request.step == 1 ? 0.0F : 1.0F,
                   .proximal = !a.flag("no_prox")},
          {"exp_avg", "exp_avg_diff", "exp_avg_sq", "pre_grad"}};
}

Method lamb(const MethodRequest& request) {
  const OptimizerArguments& a = request.arguments;
  AdamMoments moments = adam_moments(request, !a.flag("adam_w_mode"));
  if (!a.flag("grad_averaging")) moments.first.take = 1;
  return {LambRule{{}, moments, a.flag("use_nvlamb")}, {"exp_avg", "exp_avg_sq"}};
}

Method muon(const MethodRequest& request) {
  const OptimizerArguments& a = request.arguments;
  if (request.kind != TensorKind::kHiddenMatrix) {
    Method method = adam_with(request, adam_moments(request, /*l2=*/false, "adamw_"));
    method.rate_multiplier = a.number("adamw_lr_ratio");
    return method;
  }
  const auto coefficient = [&](size_t i) { return narrow(a.number("ns_coefficients", i)); };
  return {
      .rule =
          MuonDirectionRule{{}, Average(a.number("momentum")), narrow(a.number("eps")), a.flag("nesterov")},
      .slots = {"momentum_buffer"},
      .orthogonalization = NewtonSchulz{{coefficient(0), coefficient(1), coefficient(2)},
                                        static_cast<int>(a.number("ns_steps"))},
      .second_rule = MuonStepRule{{}, a.word("adjust_lr_fn") == "match_rms_adamw"}};
}

std::string sgd_objection(const OptimizerArguments& a) {
  const bool plain = a.number("momentum") > 0 && a.number("dampening") == 0;
  return a.flag("nesterov") && !plain ? "nesterov needs a momentum above 0 and no dampening" : "";
}

std::string rprop_objection(const OptimizerArguments& a) {
  if (a.number("etas", 0) >= 1 || a.number("etas", 1) <= 1) return "etas must lie on either side of 1";
  return a.number("step_sizes", 0) > a.number("step_sizes", 1) ? "step_sizes must be [least, most]" : "";
}

std::string adafactor_objection(const OptimizerArguments& a) {
  return a.flag("warmup_init") && !a.flag("relative_step") ? "warmup_init needs relative_step" : "";
}

std::string fused_adam_objection(const OptimizerArguments& a) {
  return a.flag("amsgrad") ? "amsgrad is not supported; use adam or adamw" : "";
}

Argument betas(Numbers values, const char* name = "betas") {
  return {name, std::move(values), Range::kBelowOne};
}
Argument eps(double value, const char* name = "eps") { return {name, value, Range::kPositive}; }
Argument decay(double value = 0) { return {"weight_decay", value}; }

}  // namespace

const std::vector<OptimizerEntry>& optimizer_entries() {
  const auto adam_betas = [] { return betas({0.9, 0.999}); };
  static const std::vector<OptimizerEntry> kEntries = {
      {"sgd",
       {},
       {{"momentum", 0.0}, {"dampening", 0.0, Range::kShare}, decay(), {"nesterov", false}},
       sgd,
       sgd_objection},
      {"adam", {}, {adam_betas(), eps(1e-8), decay(), {"amsgrad", false}}, adam},
      {"adamw", {}, {adam_betas(), eps(1e-8), decay(0.01), {"amsgrad", false}}, adamw},
      {"adadelta", {}, {{"rho", 0.9, Range::kShare}, eps(1e-6), decay()}, adadelta},
      {"adamax", {}, {adam_betas(), eps(1e-8), decay()}, adamax},
      {"adagrad", {}, {{"lr_decay", 0.0}, {"initial_accumulator_value", 0.0}, eps(1e-10), decay()}, adagrad},
      {"rmsprop",
       {},
       {{"alpha", 0.99, Range::kShare}, eps(1e-8), {"momentum", 0.0}, {"centered", false}, decay()},
       rmsprop},
      {"rprop",
       {},
       {{"etas", Numbers{0.5, 1.2}, Range::kPositive}, {"step_sizes", Numbers{1e-6, 50}}},
       rprop,
       rprop_objection},
      {"novograd",
       {},
       {betas({0.95, 0.98}),
        eps(1e-8),
        decay(),
        {"grad_averaging", false},
        {"amsgrad", false},
        {"luc", false},
        {"luc_trust", 1e-3},
        eps(1e-8, "luc_eps")},
       novograd},
      {"adafactor",
       {},
       {{"eps", Numbers{1e-30, 1e-3}, Range::kPositive},
        {"clip_threshold", 1.0, Range::kPositive},
        {"decay_rate", -0.8, Range::kNonPositive},
        {"beta1", {}, Range::kBelowOne},
        decay(),
        {"scale_parameter", true},
        {"relative_step", true},
        {"warmup_init", false},
        {"min_step", 1e-2}},
       adafactor,
       adafactor_objection},
      {"adan",
       {},
       {betas({0.98, 0.92, 0.99}), eps(1e-8), decay(), {"max_grad_norm", 0.0}, {"no_prox", false}},
       adan,
       nullptr,
       true},
      {"lamb",
       {"fusedlamb"},
       {adam_betas(),
        eps(1e-6),
        decay(0.01),
        {"bias_correction", true},
        {"adam_w_mode", true},
        {"grad_averaging", true},
        {"max_grad_norm", 1.0},
        {"use_nvlamb", false}},
       lamb},
      {"fused_adam",
       {"fusedadam"},
       {adam_betas(),
        eps(1e-8),
        decay(),
        {"bias_correction", true},
        {"adam_w_mode", true},
        {"amsgrad", false}},
       fused_adam,
       fused_adam_objection},
      {"muon",
       {},
       {{"momentum", 0.95, Range::kBelowOne},
        {"nesterov", true},
        decay(0.1),
        eps(1e-7),
        {"ns_coefficients", Numbers{3.4445, -4.775, 2.0315}, Range::kAny},
        {"ns_steps", 5.0, Range::kCount},
        {"adjust_lr_fn", std::string("original"), Range::kAny, {"original", "match_rms_adamw"}},
        {"adamw_lr_ratio", 1.0},
        betas({0.9, 0.999}, "adamw_betas"),
        eps(1e-8, "adamw_eps")},
       muon},
  };
  return kEntries;
}

const OptimizerEntry& optimizer_entry(const std::string& name) {
  const auto entry = std::ranges::find(optimizer_entries(), name, &OptimizerEntry::name);
  ensure(entry != optimizer_entries().end(), "an unknown optimizer");
  return *entry;
}

std::optional<double> own_rate(const OptimizerArguments& arguments, double step) {
  if (!arguments.flag("relative_step")) return std::nullopt;
  return std::min(1 / std::sqrt(step),
                  arguments.flag("warmup_init") ? 1e-6 * step : arguments.number("min_step"));
}

}  // namespace trainer
