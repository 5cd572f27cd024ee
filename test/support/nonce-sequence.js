/** One account's consecutive nonces, submitted through several nodes, as behind a load balancer. */
import { addStoreNode } from './tx-nodes.js'

/** Each returns the index of the entry node for `nonce`. */
export const DISTRIBUTIONS = {
  interleaved: (nonce, entryCount) => nonce % entryCount,
  shuffled: (_, entryCount, random) => Math.floor(random() * entryCount),
  'with the tail at one node': (nonce, entryCount, _, txCount) =>
    nonce < 0.9 * txCount ? nonce % (entryCount - 1) : entryCount - 1
}

/** Runs until every pool has all `txCount` transfers. */
export async function spreadNonces(t, simulation, { distribution, txCount, entryCount, ...options }) {
  const nodes = []
  while (nodes.length <= entryCount) nodes.push(await addStoreNode(t, simulation, { ...options, peers: [...nodes] }))
  await simulation.run(3000)
  const batches = Array.from({ length: entryCount }, () => [])
  for (let nonce = 0; nonce < txCount; nonce++) {
    const batch = batches[DISTRIBUTIONS[distribution](nonce, entryCount, simulation.random, txCount)]
    const index = distribution === 'shuffled' ? Math.floor(simulation.random() * batch.length) : batch.length
    batch.splice(index, 0, Buffer.from(`a ${nonce} 1 1`))
  }
  batches.forEach((batch, index) => void nodes[index].txRelay.publish(batch))
  await simulation.until(() => nodes.every(({ mempool }) => mempool.size === txCount), 200 * txCount)
  return nodes
}
