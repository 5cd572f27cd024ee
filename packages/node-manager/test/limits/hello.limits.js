/** The bounds on the fields of the hello, in the options and on the wire. */
import { nodeManager } from '@chainmesh/node-manager'
import { simulate } from '@chainmesh/testkit'
import test from 'ava'
import { Status } from '../../dist/pb/status.js'
import { decodeStatus, encodeStatus } from '../../dist/status/messages.js'
import { addPassiveNode } from '../simulated.js'
import { createArray, testRejectionAbove } from '../../../../test/support/limits.js'

const createNames = capabilityCount => createArray(capabilityCount, index => `${index}`.padEnd(64, 'x'))

for (const [description, optionLimit, wireLimit, createFields] of [
  ['capabilities', 32, 64, capabilityCount => ({ capabilities: createNames(capabilityCount) })],
  ['bytes in a capability', 64, 64, bytes => ({ capabilities: ['x'.repeat(bytes)] })],
  ['bytes in agent', 256, 256, bytes => ({ agent: `é${'x'.repeat(bytes - 2)}` })],
  ['bytes in forkId', 256, 256, bytes => ({ forkId: new Uint8Array(bytes) })]
]) {
  testRejectionAbove(`${description}, as an option`, optionLimit, { code: 'BAD_OPTION' }, fieldSize =>
    nodeManager(createFields(fieldSize))
  )
  testRejectionAbove(`${description}, from a peer`, wireLimit, { code: 'PROTOCOL_VIOLATION' }, fieldSize =>
    decodeStatus(Status.encode({ hello: createFields(fieldSize) }))
  )
}

testRejectionAbove(
  'capabilities, including those of services',
  64,
  { message: /limit of 64 capabilities/ },
  async capabilityCount =>
    simulate(1, async simulation => {
      const { services } = await addPassiveNode(simulation, { capabilities: createNames(32) })
      for (const name of createNames(capabilityCount)) services.nodeManager.addCapability(name)
    })
)

test('a limit above 2^53 - 1 is clamped, and a fractional one is rounded down', t => {
  const limits = { maxTxBytes: 1.5, maxBlockBytes: Infinity }
  t.deepEqual(decodeStatus(encodeStatus({ hello: { run: 1, limits } })).hello.limits, {
    maxTxBytes: 1,
    maxBlockBytes: 2 ** 53 - 1
  })
  t.deepEqual(decodeStatus(Status.encode({ hello: { maxTxBytes: 2n ** 64n - 1n } })).hello.limits, {
    maxTxBytes: 2 ** 53 - 1
  })
})

test('the largest first message is far below the 102,496 bytes that release 0.1.0 accepts', t => {
  const [hash, maxInteger] = [new Uint8Array(64), Number.MAX_SAFE_INTEGER]
  const hello = {
    network: hash,
    run: 2 ** 32 - 1,
    capabilities: createNames(64),
    limits: { maxTxBytes: maxInteger, maxBlockBytes: maxInteger },
    agent: 'x'.repeat(256),
    forkId: new Uint8Array(256)
  }
  const head = { height: maxInteger, hash, weight: 2n ** 512n - 1n, finalized: maxInteger, lowest: maxInteger }
  t.true(encodeStatus({ hello }).byteLength < 5000)
  t.true(encodeStatus({ hello, head, record: new Uint8Array(3072) }).byteLength < 8192)
})
