/**
 * A node of examples/evm that kills itself with SIGKILL inside `apply`, after the block's writes. First it prints that
 * block and its own head.
 */
import { writeSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { createMempool, createNode, openChain } from 'chainmesh'
import { createChainRules } from '../../examples/dist/evm/chain-rules.js'
import { NETWORK } from './evm.js'

const { directory, bootstrap, killHeight, maxReorgBytes } = JSON.parse(process.argv[2])
const rules = createChainRules(NETWORK)

async function apply(block, state) {
  const verdict = await rules.apply(block, state)
  // Longer than the store's interval between commits, so that part of a sync is on disk at the kill.
  if (block.height === killHeight - 2) await sleep(600)
  if (block.height !== killHeight) return verdict
  writeSync(1, JSON.stringify({ applying: block.hash.toHex(), head: chain.status().hash.toHex() }))
  return process.kill(process.pid, 'SIGKILL')
}

const chain = await openChain({ directory, rules: { ...rules, apply }, maxReorgBytes })
await createNode({ chain, mempool: createMempool({ chain }), bootstrap })
