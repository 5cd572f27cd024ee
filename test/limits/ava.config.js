import { accessSync } from 'node:fs'
import suite from '../../ava.config.js'

// The files of the ordinary suite that exercise a limit.
const SUITE_FILES = [
  'test/limits.test.js',
  'packages/block-sync/test/download.test.js',
  'packages/block-sync/test/wire-limits.test.js',
  'packages/broadcast-queue/test/broadcaster.test.js',
  'packages/broadcast-queue/test/contract.test.js',
  'packages/broadcast-queue/test/durability.test.js',
  'packages/broadcast-queue/test/durable-queue.test.js',
  'packages/broadcast-queue/test/inline-queue.test.js',
  'packages/broadcast-queue/test/memory.test.js',
  'packages/core/test/channel.test.js',
  'packages/core/test/request-response.test.js',
  'packages/gossip-bridge/test/backpressure.test.js',
  'packages/gossip-bridge/test/peers.test.js',
  'packages/intake/test/orphan-pool.test.js',
  'packages/mempool-sync/test/malicious-peers.test.js',
  'packages/mempool-sync/test/wire-limits.test.js',
  'packages/node/test/rpc.test.js',
  'packages/node-manager/test/eclipse.test.js',
  'packages/node-manager/test/state-machines.test.js',
  'packages/node-manager/test/wire-limits.test.js',
  'packages/relay/test/compact-formats.test.js',
  'packages/relay/test/compact.test.js',
  'packages/relay/test/fairness.slow.js',
  'packages/relay/test/relay.test.js',
  'packages/relay/test/wire-limits.test.js',
  'packages/store/test/chain.test.js',
  'packages/store/test/fork-choice-model.test.js',
  'packages/store/test/local-failure.test.js',
  'packages/store/test/read.test.js',
  'packages/store/test/reorganisation.test.js',
  'packages/store/test/verification.test.js',
  'packages/zmq/test/publisher.test.js',
  'packages/zmq/test/subscriber.test.js'
]

// ava would silently skip a file that was renamed.
for (const file of SUITE_FILES) accessSync(new URL(`../../${file}`, import.meta.url))

// The configuration of `npm run limits`. No limit may need a larger heap, whether it is reached or exceeded.
export default {
  ...suite,
  files: [...SUITE_FILES, 'packages/*/test/limits/*.limits.js', 'test/limits/*.limits.js'],
  nodeArguments: ['--max-old-space-size=512'],
  serial: true
}
