// Block sync beside a chain whose own decision excludes the peers' heavier branch, in the simulator.
import test from 'ava'
import { chainmesh, refused } from 'chainmesh'
import { makeBranch, MemoryChain, MemoryPool, simulate } from 'chainmesh/testkit'

for (const verdict of [refused('INVALIDATED', 'invalidated'), { outcome: 'stored', isExcluded: true }]) {
  test.serial(`a peer whose branch is ${verdict.outcome} by a local decision is not penalised`, async t => {
    await simulate(1, async simulation => {
      const addNode = async (chain, bootstrap) =>
        simulation.addHost({
          services: nodeManager => chainmesh({ chain, mempool: new MemoryPool(), bootstrap, nodeManager })
        })
      const chain = new MemoryChain()
      const peer = await addNode(new MemoryChain({ blocks: makeBranch(chain.network, 20) }), [])
      chain.import = async () => [verdict]
      const { nodeManager } = (await addNode(chain, [peer.address])).services
      const reportTypes = new Set()
      const report = nodeManager.report.bind(nodeManager)
      nodeManager.report = (id, observation) => (reportTypes.add(observation.type), report(id, observation))
      await simulation.run(600_000)
      t.true(reportTypes.has('delivered'))
      t.false(reportTypes.has('error') || reportTypes.has('invalid'))
    })
  })
}
