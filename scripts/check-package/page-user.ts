// It is only type-checked, with the conditions of a bundler for browsers.
import { generateKey, LedgerClient } from 'chainmesh/ledger-client'
import { chainmesh, EventEmitter } from 'chainmesh/plugins'
import { createMempool } from 'chainmesh/pool'
import { MemoryChain } from 'chainmesh/testkit'
import type { ChainEvents } from 'chainmesh/plugins'

const chain = new MemoryChain()
chainmesh({ chain, mempool: createMempool({ chain }) })
new EventEmitter<ChainEvents>().once('head', ({ head }) => console.log(head.height))

const { height } = await new LedgerClient('8645').pay(generateKey(), { to: generateKey().address, amount: 1n })
console.log(height)
