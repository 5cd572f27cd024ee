// A child's fee carries its parent into a peer's full pool, in the simulator.
import test from 'ava'
import { chainmesh, createMempool, early, sha256 } from 'chainmesh'
import { simulate } from 'chainmesh/testkit'

/** A transaction is `name fee parent`. */
const RULES = {
  describe(tx, id, state, pool) {
    const [name, fee, parent] = Buffer.from(tx).toString().split(' ')
    if (parent !== undefined && pool.provider(Buffer.from(parent)) === undefined) return early(Buffer.from(parent))
    return { fee: Number(fee), size: 1, provides: [Buffer.from(name)] }
  }
}
const OTHER_TXS = Array.from({ length: 40 }, (_, index) => Buffer.from(`other${index} 100`))
const [PARENT, CHILD] = ['parent 1', 'child 1000 parent'].map(text => Buffer.from(text))

for (const delayMs of [0, 120_000]) {
  test.serial(`a full pool gets a cheap parent whose child follows after ${delayMs} ms`, async t => {
    await simulate(1, async simulation => {
      const addNode = async (maxBytes, bootstrap) => {
        const mempool = createMempool({ rules: RULES, maxBytes, clock: simulation.clock })
        await mempool.add(OTHER_TXS)
        const services = nodeManager => chainmesh({ network: Uint8Array.of(1), mempool, bootstrap, nodeManager })
        return { mempool, host: await simulation.addHost({ services }) }
      }
      const { host } = await addNode(1_000_000, [])
      const { mempool: fullPool } = await addNode(20_000, [host.address])
      await simulation.run(5000)
      await simulation.settle(host.services.txRelay.publish([PARENT]))
      await simulation.run(delayMs)
      t.false(fullPool.has(sha256(PARENT)))
      await simulation.settle(host.services.txRelay.publish([CHILD]))
      await simulation.until(() => fullPool.has(sha256(CHILD)), 30_000)
      t.deepEqual(fullPool.select({ maxCount: 2 }), [PARENT, CHILD])
    })
  })
}
