import { byId } from "./dom.js";
import { Network } from "./network.js";

async function unpack(packed) {
  const binary = atob(packed);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}

/**
 * All that the page holds. A rank's network is unpacked when `networkOf` is first asked for it.
 * `inStep` gives the same with the ranks of a recording's "context" or "generation" step, if `hasSteps`.
 */
export async function loadData() {
  const packed = JSON.parse(byId("data").textContent);
  const networks = new Map();
  const networkOf = ({ digest }) => {
    if (!networks.has(digest)) {
      networks.set(
        digest,
        unpack(packed.structures[digest]).then((data) => new Network(data)),
      );
    }
    return networks.get(digest);
  };
  const steps = {};
  const inStep = (step) => {
    if (step !== "generation") return steps.context;
    // One network may run both steps, which then differ only in their times.
    if (!steps.context.hasSteps) return steps.context.isTimed ? { ...steps.context, step } : steps.context;
    steps.generation ??= generationData(steps.context, packed.generation);
    return steps.generation;
  };
  const common = await unpack(packed.common);
  const ranks = await unpackRanks(packed.ranks, common);
  steps.context = { ...common, ...ranks, step: "context", hasSteps: packed.generation.length > 0, networkOf, inStep };
  return steps.context;
}

async function unpackRanks(packed, { memory }) {
  const ranks = await Promise.all(packed.map(async ({ digest, own }) => ({ digest, ...(await unpack(own)) })));
  for (const rank of ranks) rank.memory = memory.find((own) => own.rank === rank.rank);
  const digests = new Set(ranks.map((rank) => rank.digest));
  return { ranks, twins: [...digests].map((digest) => ranks.filter((rank) => rank.digest === digest)) };
}

/** A finding's layers are numbered for the context step. Each rank of this one has its own in `faults`. */
async function generationData(context, packed) {
  const findings = context.findings.map((finding) => ({ ...finding, layers: [] }));
  return { ...context, ...(await unpackRanks(packed, context)), step: "generation", findings };
}
