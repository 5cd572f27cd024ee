import { makeBlock } from '@chainmesh/testkit'

const TIMESTAMP_PATTERN = /made at (\d+) /

/** The virtual time at which a producer made `block`, or 0 for any other block. */
export const getTimestamp = block => Number(TIMESTAMP_PATTERN.exec(Buffer.from(block.subarray(33, 64)))?.[1] ?? 0)

/** Publishes a block from `node` at each interval, unless its head is stale. Returns a function that stops it. */
export function startProducer(simulation, node, intervalMs, onBlock = () => {}) {
  let cancelTimer
  const produceBlock = () => {
    cancelTimer = simulation.clock.after(intervalMs, produceBlock)
    if (!node.host.running || node.host.services.blockSync.syncing) return
    const label = `made at ${Math.floor(simulation.clock.now())} by ${node.id}`
    const block = makeBlock(node.chain.status().hash, { txs: [Buffer.from(label)] })
    onBlock(block)
    // The chain's own failures are a part of some scenarios.
    node.host.services.blockRelay.publish([block]).catch(() => {})
  }
  cancelTimer = simulation.clock.after(intervalMs, produceBlock)
  return () => cancelTimer()
}
