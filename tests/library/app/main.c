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

int main(void) {
  weft_context* context = NULL;
  report(weft_context_create(NULL, &context));
  report(demo_load(context));
  printf("pointer bits: %d\n", (int)(8 * sizeof(void*)));
  call_with_padded_rows(context);
  call_with_every_scalar(context);
  weft_context_destroy(context);
  return 0;
}
