#include "cpu/matmul.h"

#include <fmt/format.h>

#include <cmath>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>
#include <unordered_map>

namespace trainer::cpu {
namespace {

using dnnl::memory;

bool has_instructions(dnnl_cpu_isa_t set) { return (dnnl_get_effective_cpu_isa() & set) == set; }

// In fp32 sgemm is as fast or faster, except on AVX-512's forward products, where it loses up to half.
bool is_faster(const Product& product) {
  if (product.left.dtype != DType::kF32) return has_narrow_products(product.left.dtype);
  return product.right_transposed && has_instructions(dnnl_cpu_isa_avx512_core);
}

memory::desc describe(const Tensor& tensor, bool transposed = false) {
  if (tensor.empty()) return {};
  const auto type = tensor.dtype == DType::kF32 ? memory::data_type::f32 : memory::data_type::bf16;
  if (transposed) return {{tensor.cols, tensor.rows}, type, memory::dims{1, tensor.cols}};
  return {{tensor.rows, tensor.cols}, type, memory::dims{tensor.cols, 1}};
}

// An epilogue cannot scale what it adds, so the product is scaled by this before the sum, and the sum after
// it.
float inner_scale(const Product& product) { return product.scale / product.residual_scale; }

// Null if oneDNN has no kernel. It caches the code that it generates for each shape.
dnnl::matmul::primitive_desc choose_kernel(const dnnl::engine& engine, const Product& product) {
  dnnl::post_ops epilogue;
  const auto scale_by = [&](float factor) {
    if (factor != 1) epilogue.append_eltwise(dnnl::algorithm::eltwise_linear, factor, 0);
  };
  scale_by(inner_scale(product));
  if (product.write == Write::kAdd) epilogue.append_sum();
  if (!product.residual.empty())
    epilogue.append_binary(dnnl::algorithm::binary_add, describe(product.residual));
  scale_by(product.residual_scale);
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(epilogue);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_deterministic(true);
  return {engine,
          describe(product.left, product.left_transposed),
          describe(product.right, product.right_transposed),
          describe(as_row(product.bias)),
          describe(product.output),
          attributes,
          /*allow_empty=*/true};
}

bool run(const Product& product, const Tensor& scratch) {
  static const dnnl::engine kEngine(dnnl::engine::kind::cpu, 0);
  const dnnl::matmul::primitive_desc kernel = choose_kernel(kEngine, product);
  // The other implementations call sgemm, or are plain loops.
  if (!kernel || !std::string_view(kernel.impl_info_str()).starts_with("brg") ||
      static_cast<int64_t>(kernel.scratchpad_desc().get_size()) > scratch.bytes()) {
    return false;
  }
  std::unordered_map<int, memory> arguments;
  const auto give = [&](int role, const memory::desc& layout, const Tensor& tensor) {
    if (!layout.is_zero()) arguments.try_emplace(role, layout, kEngine, tensor.data);
  };
  give(DNNL_ARG_SRC, kernel.src_desc(), product.left);
  give(DNNL_ARG_WEIGHTS, kernel.weights_desc(), product.right);
  give(DNNL_ARG_BIAS, kernel.bias_desc(), product.bias);
  const int residual_place = inner_scale(product) != 1 ? 1 : 0;
  give(DNNL_ARG_ATTR_MULTIPLE_POST_OP(residual_place) | DNNL_ARG_SRC_1, describe(product.residual),
       product.residual);
  give(DNNL_ARG_DST, kernel.dst_desc(), product.output);
  give(DNNL_ARG_SCRATCHPAD, kernel.scratchpad_desc(), scratch);
  dnnl::stream stream(kEngine);
  dnnl::matmul(kernel).execute(stream, arguments);
  stream.wait();
  return true;
}

}  // namespace

bool has_narrow_products(DType precision) {
  return precision == DType::kBF16 && has_instructions(dnnl_cpu_isa_avx512_core_bf16);
}

int64_t matmul_scratch_bytes(DType precision) {
  if (precision == DType::kF16) return 0;
  return precision == DType::kF32 ? kMebibyte : 3 * kMebibyte;
}

bool try_matmul(const Team& team, const Product& product) {
  if (!is_faster(product) || !std::isfinite(inner_scale(product))) return false;
  const ThreadCountScope scope(team.threads());
  try {
    return run(product, team.all_scratch());
  } catch (const dnnl::error& error) {
    throw Error(fmt::format("oneDNN failed on a product of {} x {} by {} x {}: {}", product.output.rows,
                            product.depth(), product.depth(), product.output.cols, error.what()));
  }
}

}  // namespace trainer::cpu
