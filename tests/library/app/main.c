/* Calls the stubs that kernel_library_test.cpp generates, and prints what they give. */
#include <demo.h>
#include <stdio.h>

static void report(weft_status status) {
  if (status != WEFT_OK) printf("status %d: %s\n", (int)status, weft_last_error());
}

static void call_with_padded_rows(weft_context* context) {
  float padded[1 + 4 * 40] = {0};
  float result[4 * 32] = {0};
  int64_t strides[] = {40, 1};
  DLTensor image = demo_sample_input_0(kDLCPU, padded);
  DLTensor output = demo_sample_output_0(kDLCPU, result);
  int right = 0;
  for (int i = 0; i < 128; ++i) padded[1 + i / 32 * 40 + i % 32] = (float)i;
  image.strides = strides;
  image.byte_offset = sizeof(float);
  report(demo_sample(context, &image, 2.0F, &output));
  for (int i = 0; i < 128; ++i) right += result[i] == (float)(100 + 3 * i);
  printf("right: %d\n", right);

  report(demo_sample(context, NULL, 2.0F, &output));
  report(demo_sample(context, &image, 11.0F, &output));
  output.dtype.code = kDLInt;
  report(demo_sample(context, &image, 2.0F, &output));
}

static void call_with_every_scalar(weft_context* context) {
  int64_t echoed[7] = {0};
  const DLTensor output = demo_echo_output_0(kDLCPU, echoed);
  report(demo_echo(context, true, -7, 65535, INT64_MIN, 2.5F, -70000, UINT64_MAX, &output));
  printf("echo:");
  for (int i = 0; i < 7; ++i) printf(" %lld", (long long)echoed[i]);
  printf("\n");
}

static long long kept_length(const weft_model* model) {
  int64_t shape[2] = {0};
  report(weft_model_state_shape(model, 0, shape));
  return (long long)shape[1];
}

static void call_with_state(weft_context* context) {
  float x[] = {1, 2, 3, 4}, totals[2] = {0}, echo[4] = {0};
  int64_t x_shape[] = {2, 1}, totals_shape[1], echo_shape[2];
  const DLTensor input = demo_growing_input_0(kDLCPU, x, x_shape);
  const DLTensor first = demo_growing_output_0(kDLCPU, totals);
  const DLTensor second = demo_growing_output_1(kDLCPU, echo, echo_shape);
  weft_model* const model = demo_growing_model(context);
  weft_model* another = NULL;
  for (; x_shape[1] <= 2; ++x_shape[1]) {
    report(demo_growing_shapes(context, &input, totals_shape, echo_shape));
    report(demo_growing(context, &input, &first, &second));
    printf("echo is %dx%d, totals: %g %g\n", (int)echo_shape[0], (int)echo_shape[1], totals[0], totals[1]);
  }
  x_shape[1] = 5;
  report(demo_growing(context, &input, &first, &second));

  report(demo_growing_create(context, &another));
  printf("kept: %lld here, %lld in another, ", kept_length(model), kept_length(another));
  report(weft_model_reset_state(model));
  printf("%lld after a reset\n", kept_length(model));
  weft_model_destroy(another);
}

static void call_with_a_computed_length(weft_context* context) {
  float x[] = {3, -1, 4, 5}, positive[4] = {0};
  int64_t room[] = {4}, shape[] = {1};
  const DLTensor input = demo_filtering_input_0(kDLCPU, x);
  const DLTensor output = demo_filtering_output_0(kDLCPU, positive, room);
  report(demo_filtering(context, &input, 3, &output, shape));
  printf("positive: %d, the last %g\n", (int)shape[0], positive[shape[0] - 1]);
  report(demo_filtering(context, &input, 3, &output, NULL));
}

int main(void) {
  weft_context* context = NULL;
  report(weft_context_create(NULL, &context));
  report(demo_load(context));
  printf("pointer bits: %d\n", (int)(8 * sizeof(void*)));
  call_with_padded_rows(context);
  call_with_every_scalar(context);
  call_with_state(context);
  call_with_a_computed_length(context);
  weft_context_destroy(context);
  return 0;
}
