// BFT_SEED_COUNT sets the number of seeds. Each takes about half a second.
import { mock } from 'node:test'
import { fileURLToPath } from 'node:url'
import test from 'ava'
import { simulate } from 'chainmesh/testkit'
import { Consensus } from '../../examples/dist/bft/consensus.js'
import { runBftScenario } from '../bft/scenario.js'
import { addVoter } from '../simulation/retention-scenario.js'
import { Sandbox } from '../support/command.js'

const SEED_COUNT = Number(process.env.BFT_SEED_COUNT ?? 40)
const SEEDS_PER_TEST = 20

async function runSeeds(firstSeed, lastSeed) {
  for (let seed = firstSeed; seed <= lastSeed; seed++) await runBftScenario(seed)
}

test.afterEach.always(() => mock.restoreAll())

for (let firstSeed = 1; firstSeed <= SEED_COUNT; firstSeed += SEEDS_PER_TEST) {
  test.serial(
    `validators never commit two blocks at a height, and recover in 10 s, from seed ${firstSeed}`,
    async t => {
      await t.notThrowsAsync(runSeeds(firstSeed, Math.min(firstSeed + SEEDS_PER_TEST - 1, SEED_COUNT)))
    }
  )
}

test.serial('without locks, the scenario finds two blocks at one height', async t => {
  const { advance } = Consensus.prototype
  mock.method(Consensus.prototype, 'advance', function (now) {
    delete this.state.lock
    return advance.call(this, now)
  })
  await t.throwsAsync(runSeeds(1, 20), { message: /two blocks are committed/ })
})

test.serial('without retention, the scenario finds a halt', async t => {
  const { votes } = await simulate(1, addVoter)
  mock.method(Object.getPrototypeOf(votes), 'retain', async function (_key, items) {
    return this.publish(items)
  })
  await t.throwsAsync(runSeeds(1, 20), { message: /no block above height \d+ .* after a (partition|restart)/ })
})

test.serial('the demonstration commits through stops and a restart, and a follower syncs', async t => {
  const program = fileURLToPath(new URL('../../examples/dist/bft/main.js', import.meta.url))
  const { code, stdout, stderr } = await new Sandbox(t).run([], { program })
  t.deepEqual({ code, stderr }, { code: 0, stderr: '' })
  t.deepEqual(stdout.trim().split('\n'), [
    'four validators committed a transaction',
    'three validators committed a transaction',
    'two validators had no quorum, until a third restarted',
    'a follower verified the certificates, and has the same blocks: true'
  ])
})
