#include <small.h>
#include <stdio.h>

int main(void) {
  int32_t numbers[8] = {0};
  int32_t sums[2] = {0};
  int64_t padded[] = {4, 1};
  const DLTensor ramp = small_count_output_0(kDLCPU, numbers);
  const DLTensor output = small_sum_rows_output_0(kDLCPU, sums);
  DLTensor rows = small_sum_rows_input_0(kDLCPU, numbers);
  rows.strides = padded;

  weft_context* context = NULL;
  const bool failed = weft_context_create(NULL, &context) || small_load(context) || small_count(context, 10, &ramp) ||
                      small_sum_rows(context, &rows, &output);
  printf("%d %d%s\n", (int)sums[0], (int)sums[1], weft_last_error());
  weft_context_destroy(context);
  return failed;
}
