#include "cpu/matmul.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>
#include <unordered_map>

#include "cpu/vectors.h"

namespace trainer::cpu {
namespace {

using dnnl::memory;

bool has_instructions(dnnl_cpu_isa_t set) { return (dnnl_get_effective_cpu_isa() & set) == set; }

// In fp32 sgemm is as fast or faster, except on AVX-512's forward matmuls, where it loses up to half.
bool is_faster(const Gemm& gemm) {
  if (gemm.left.whole.dtype != DType::kF32) return has_16_bit_matmul(gemm.left.whole.dtype);
  return gemm.right_transposed && has_instructions(dnnl_cpu_isa_avx512_core);
}

memory::desc describe(const Submatrix& matrix, bool transposed = false) {
  const Tensor& whole = matrix.whole;
  if (whole.empty()) return {};
  const auto type = whole.dtype == DType::kF32 ? memory::data_type::f32 : memory::data_type::bf16;
  if (transposed) return {{matrix.cols, whole.rows}, type, memory::dims{1, whole.cols}};
  return {{whole.rows, matrix.cols}, type, memory::dims{whole.cols, 1}};
}

// An epilogue cannot scale the residual that it adds, so the matmul is scaled by this factor before the
// addition, and the sum by `residual_scale` after it.
float inner_scale(const Gemm& gemm) { return gemm.scale / gemm.residual_scale; }

// Returns null if oneDNN has no kernel. oneDNN caches the code that it generates for each shape.
dnnl::matmul::primitive_desc choose_kernel(const dnnl::engine& engine, const Gemm& gemm) {
  dnnl::post_ops epilogue;
  const auto scale_by = [&](float factor) {
    if (factor != 1) epilogue.append_eltwise(dnnl::algorithm::eltwise_linear, factor, 0);
  };
  scale_by(inner_scale(gemm));
  if (gemm.write == Write::kAdd) epilogue.append_sum();
  if (!gemm.residual.empty()) epilogue.append_binary(dnnl::algorithm::binary_add, describe(gemm.residual));
  scale_by(gemm.residual_scale);
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(epilogue);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_deterministic(true);
  return {engine,
          describe(gemm.left, gemm.left_transposed),
          describe(gemm.right, gemm.right_transposed),
          describe(as_row(gemm.bias)),
          describe(gemm.output),
          attributes,
          /*allow_empty=*/true};
}

bool run(const Gemm& gemm, const Tensor& scratch) {
  static const dnnl::engine kEngine(dnnl::engine::kind::cpu, 0);
  const dnnl::matmul::primitive_desc kernel = choose_kernel(kEngine, gemm);
  // The other implementations call sgemm, or are plain loops.
  if (!kernel || !std::string_view(kernel.impl_info_str()).starts_with("brg") ||
      static_cast<int64_t>(kernel.scratchpad_desc().get_size()) > scratch.bytes()) {
    return false;
  }
  std::unordered_map<int, memory> arguments;
  const auto give = [&](int role, const memory::desc& layout, const Submatrix& matrix) {
    if (!layout.is_zero()) arguments.try_emplace(role, layout, kEngine, matrix.data());
  };
  give(DNNL_ARG_SRC, kernel.src_desc(), gemm.left);
  give(DNNL_ARG_WEIGHTS, kernel.weights_desc(), gemm.right);
  give(DNNL_ARG_BIAS, kernel.bias_desc(), gemm.bias);
  const int residual_place = inner_scale(gemm) != 1 ? 1 : 0;
  give(DNNL_ARG_ATTR_MULTIPLE_POST_OP(residual_place) | DNNL_ARG_SRC_1, describe(gemm.residual),
       gemm.residual);
  give(DNNL_ARG_DST, kernel.dst_desc(), gemm.output);
  give(DNNL_ARG_SCRATCHPAD, kernel.scratchpad_desc(), scratch);
  dnnl::stream stream(kEngine);
  dnnl::matmul(kernel).execute(stream, arguments);
  stream.wait();
  return true;
}

}  // namespace

bool has_16_bit_matmul(DType precision) {
  return precision == DType::kBF16 && has_instructions(dnnl_cpu_isa_avx512_core_bf16);
}

int64_t matmul_scratch_bytes(DType precision) {
  if (precision == DType::kF16) return 0;
  return precision == DType::kF32 ? kMebibyte : 3 * kMebibyte;
}

// A thin matmul cannot repay the packing. oneDNN is faster at a large weight's gradient, and as fast at every
// matmul with AVX-512.
bool suits_blocked_gemm(const Gemm& gemm) {
  constexpr int64_t kLeastSide = 64;
  constexpr int64_t kSmallWeight = int64_t{128} * 1024;
  return gemm.left.whole.dtype == DType::kF32 && !uses_avx512() &&
         std::min({gemm.output.rows(), gemm.output.cols, gemm.depth()}) >= kLeastSide &&
         (!gemm.left_transposed || gemm.output.size() <= kSmallWeight);
}

bool try_matmul(const Team& team, const Gemm& gemm) {
  if (!is_faster(gemm) || !std::isfinite(inner_scale(gemm))) return false;
  const ThreadCountScope scope(team.threads());
  try {
    return run(gemm, team.all_scratch());
  } catch (const dnnl::error& error) {
    throw Error(fmt::format("oneDNN failed on a matmul of {} x {} by {} x {}: {}", gemm.output.rows(),
                            gemm.depth(), gemm.depth(), gemm.output.cols, error.what()));
  }
}

}  // namespace trainer::cpu
