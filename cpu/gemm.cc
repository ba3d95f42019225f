#include "cpu/gemm.h"

#include <fmt/format.h>
#include <oneapi/dnnl/dnnl.h>

namespace trainer::cpu {

// sgemm needs no plan per shape.
void multiply(const Factor& left, const Factor& right, const Matrix& output, Write write, float scale) {
  const int64_t depth = left.transposed ? left.matrix.rows : left.matrix.cols;
  const dnnl_status_t status =
      dnnl_sgemm(left.transposed ? 'T' : 'N', right.transposed ? 'T' : 'N', output.rows, output.cols, depth,
                 scale, left.matrix.data, left.matrix.stride, right.matrix.data, right.matrix.stride,
                 write == Write::kAdd ? 1.0F : 0.0F, output.data, output.stride);
  if (status != dnnl_success) {
    throw Error(
        fmt::format("oneDNN failed with status {} on a matmul of {} x {} by {} x {}{}",
                    static_cast<int>(status), output.rows, depth, depth, output.cols,
                    status == dnnl_out_of_memory ? ": out of memory; use a smaller micro-batch" : ""));
  }
}

std::string gemm_library() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("oneDNN {}.{}.{}", version->major, version->minor, version->patch);
}

}  // namespace trainer::cpu
