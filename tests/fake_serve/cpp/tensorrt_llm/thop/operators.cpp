TORCH_LIBRARY_FRAGMENT(trtllm, m)
{
    m.def("allreduce(Tensor input, Tensor workspace, int[] group) -> Tensor");
    m.def("shapeless_norm(Tensor input) -> Tensor");
}
