#include "codegen/passes/passes.h"
#include "schedules/lower/images.h"
#include "schedules/lower/storage.h"

namespace weft::ir {
namespace {

bool stores_to(const Stmt& root, const Tensor& buffer) {
  bool found = false;
  visit({root}, [&](const Stmt& stmt) { found |= stmt->kind == StmtKind::store && stmt->buffer == buffer; });
  return found;
}

// The store to `buffer` becomes what `replacement` gives, and only its definitions and conditions stay around it.
Block path_to_store(const Block& block, const Tensor& buffer, const std::function<Stmt(const Stmt&)>& replacement) {
  Block path;
  for (const Stmt& stmt : block) {
    if (stmt->kind == StmtKind::bind || stmt->kind == StmtKind::let) path.push_back(stmt);
    if (!stores_to(stmt, buffer)) continue;
    path.push_back(stmt->kind == StmtKind::store ? replacement(stmt)
                                                 : with_body(stmt, path_to_store(stmt->body, buffer, replacement)));
    break;
  }
  return path;
}

}  // namespace

Kernel gather_texels(Kernel kernel) {
  const Tensor image = kernel.root;
  if (kernel.buffer(image).memory != Memory::image) return kernel;
  const TexelStore found = find_texel_store(kernel).value();
  const int64_t count = found.lanes ? ceil_div(found.lanes->vars[0].extent(), texel_channels) : 1;
  const Tensor texels = make_buffer("texel", image.type(), {count * texel_channels});
  kernel.buffers.push_back(dense_storage(texels, Memory::private_, image));

  // `work` stores one channel for each value of `lane`.
  const auto gather = [&](const Block& work, const Axis& lane, LoopKind kind) {
    const Axis texel = make_axis("t", count);
    const Axis channel = make_axis("channel", texel_channels);
    const Expr element = texel * texel_channels + channel;
    const auto each_channel = [&](const Stmt& store) { return make_loop(channel, LoopKind::vectorized, {store}); };
    Block block;
    if (found.is_partial) {
      block.push_back(make_loop(texel, LoopKind::unrolled,
                                {each_channel(make_store(texels, {element}, make_int(image.type(), 0), image))}));
    }
    block.push_back(make_loop(lane, kind, rewrite(work, [&](const Stmt& stmt) -> Block {
                                const bool is_it = stmt->kind == StmtKind::store && stmt->buffer == image;
                                return {is_it ? make_store(texels, {lane}, stmt->value, stmt->stage) : stmt};
                              })));
    Block write{make_let(lane, texel * texel_channels)};
    append(write, path_to_store(work, image, [&](const Stmt& store) {
             return each_channel(make_store(image, store->indices, make_load(texels, {element}), store->stage));
           }));
    block.push_back(make_loop(texel, LoopKind::unrolled, std::move(write)));
    return block;
  };
  kernel.body = rewrite(kernel.body, [&](const Stmt& stmt) -> Block {
    if (stmt == found.lanes) return gather(stmt->body, stmt->vars[0], stmt->loop_kind);
    // The lanes of such a vector have a texel each, and must fill the registers in turn.
    if (stmt->loop_kind == LoopKind::vectorized && stores_to(stmt, image))
      return {make_loop(stmt->vars[0], LoopKind::unrolled, stmt->body)};
    if (found.lanes || stmt->kind != StmtKind::store || stmt->buffer != image) return {stmt};
    return gather({stmt}, make_axis("lane", 1), LoopKind::serial);
  });
  return kernel;
}

}  // namespace weft::ir
