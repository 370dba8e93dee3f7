/* Prints the answers to a call that is invalid, and to one that needs a GPU. */
#include <fuseline_kernels.h>
#include <stdio.h>

int main(void) {
  uint16_t rows[3][8] = {{0}};
  FuselineAddRmsNorm op = {sizeof op, rows[0], rows[1], rows[2], .rows = 1, .type = FUSELINE_FP16};
  for (op.columns = -8; op.columns <= 8; op.columns += 16) {
    const FuselineStatus status = fuseline_add_rms_norm(&op, NULL);
    printf("%d: %s\n", status, fuseline_last_error());
  }
  return 0;
}
