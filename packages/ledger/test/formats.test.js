import { execFile } from 'node:child_process'
import { chmod, readdir, readFile, stat, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { inspect, promisify } from 'node:util'
import { toHex } from '@chainmesh/core'
import {
  createGenesis,
  decodeGenesis,
  decodeHeader,
  decodeTransfer,
  encodeGenesis,
  formatAddress,
  formatGenesis,
  genesisHash,
  loadAccountKey,
  loadAuthorityKey,
  MAX_AMOUNT,
  parseAddress,
  parseAmount,
  parseGenesis,
  readAccountAddress,
  saveAccountKey,
  saveAuthorityKey,
  signBlock,
  signTransfer,
  splitTransfers,
  getTransferId,
  KeyPair
} from '@chainmesh/ledger'
import test from 'ava'
import * as fc from 'fast-check'
import { alice, authorities, bob, createTempDirectory } from './fixtures.js'
import { getBlockLink, verifyBlock } from '../dist/block.js'
import { Schedule } from '../dist/schedule.js'
import { verifyTransfer } from '../dist/transfer.js'
import { fromHex, getVectors } from '../../../test/support/spec-vectors.js'

fc.configureGlobal({ seed: 1 })

const keyArbitrary = fc.uint8Array({ minLength: 32, maxLength: 32 })
const uint64Arbitrary = fc.bigInt(0n, MAX_AMOUNT)

const genesis = createGenesis({
  name: 'café',
  authorities: authorities.map(key => key.address),
  accounts: [
    { address: alice.address, balance: MAX_AMOUNT - 7n },
    { address: bob.address, balance: 7n }
  ]
})
const getGenesisFields = () => JSON.parse(formatGenesis(genesis))

test('an address parses in any case and spacing, and never with a character changed', async t => {
  await fc.assert(
    fc.property(keyArbitrary, fc.nat(61), (publicKey, offset) => {
      const address = formatAddress(publicKey)
      t.deepEqual(parseAddress(` ${address.slice(0, offset).toUpperCase()} ${address.slice(offset)}\r\n`), publicKey)
      const mistypedAddress =
        address.slice(0, offset) + (address[offset] === 'q' ? 'p' : 'q') + address.slice(offset + 1)
      t.throws(() => parseAddress(mistypedAddress), { code: 'BAD_ADDRESS' })
    })
  )
})

test('an amount is plain digits within 64 bits', t => {
  t.is(parseAmount(' 18446744073709551615\n'), MAX_AMOUNT)
  for (const text of ['', '-1', '1.5', '1,000', '1e3', '0x10', '18446744073709551616']) {
    t.throws(() => parseAmount(text, 'the fee'), { code: 'BAD_AMOUNT', message: /^the fee/ })
  }
})

test('a transfer round-trips, and one that would overflow is not signed', async t => {
  await fc.assert(
    fc.property(keyArbitrary, uint64Arbitrary, uint64Arbitrary, uint64Arbitrary, (to, amount, fee, nonce) => {
      const signWithFields = () => signTransfer(alice, { network: to, to, amount, fee, nonce })
      if (amount + fee > MAX_AMOUNT) t.throws(signWithFields, { code: 'BAD_AMOUNT' })
      else
        t.deepEqual(decodeTransfer(signWithFields()), {
          from: alice.publicKey,
          to: Buffer.from(to),
          amount,
          fee,
          nonce
        })
    })
  )
})

test("a block's header and transfers round-trip", t => {
  const network = genesisHash(genesis)
  const txs = [0n, 1n].map(nonce => signTransfer(alice, { network, to: bob.publicKey, amount: 1n, fee: 0n, nonce }))
  const firstBlock = signBlock(alice, { network, parent: encodeGenesis(genesis), slot: 7, txs })
  t.deepEqual(decodeHeader(firstBlock), { parent: network, height: 1, slot: 7, parentSlot: 0 })
  t.deepEqual(splitTransfers(firstBlock), txs)
  t.like(decodeHeader(signBlock(alice, { network, parent: firstBlock, slot: 2 ** 48 - 1, txs: [] })), {
    height: 2,
    slot: 2 ** 48 - 1,
    parentSlot: 7
  })
})

test('the decoders handle arbitrary bytes', async t => {
  const bytesArbitrary = fc
    .tuple(fc.constantFrom(0, 1, 2), fc.constantFrom(0, 145, 146, 147, 152, 299), fc.nat(255))
    .map(([version, length, fill]) => Uint8Array.of(version, ...Buffer.alloc(length, fill)))
  await fc.assert(
    fc.property(bytesArbitrary, input => {
      t.is(decodeTransfer(input) !== undefined, input[0] === 1 && input.length === 153)
      t.is(decodeHeader(input) !== undefined, input[0] === 1 && [147, 300].includes(input.length))
    })
  )
  await fc.assert(
    fc.property(fc.constantFrom(...Object.keys(getGenesisFields())), fc.jsonValue(), (field, value) => {
      try {
        const parsedGenesis = parseGenesis(JSON.stringify({ ...getGenesisFields(), [field]: value }))
        t.deepEqual(decodeGenesis(encodeGenesis(parsedGenesis)), parsedGenesis)
      } catch (error) {
        t.is(error.code, 'BAD_GENESIS')
      }
    })
  )
})

test('a genesis names the same network however it is saved', t => {
  const { version, blockIntervalMs, accounts } = getGenesisFields()
  const reorderedFields = {
    accounts: accounts
      .toReversed()
      .map(({ address, balance }) => ({
        balance: balance === '7' ? 7 : ` ${balance}`,
        address: address.toUpperCase()
      })),
    authorities: genesis.authorities.toReversed(),
    name: 'café '.normalize('NFD'),
    blockIntervalMs,
    version
  }
  const reformattedText = `\uFEFF${JSON.stringify(reorderedFields, undefined, '\t').replaceAll('\n', '\r\n')}`
  for (const json of [reformattedText, Buffer.from(reformattedText), formatGenesis(genesis), encodeGenesis(genesis)]) {
    t.deepEqual(genesisHash(parseGenesis(json)), genesisHash(encodeGenesis(genesis)))
  }
  t.notDeepEqual(genesisHash({ ...genesis, name: 'other' }), genesisHash(genesis))
  t.throws(() => decodeGenesis(Buffer.from(formatGenesis(genesis))), { message: /canonical/ })
})

test('an invalid genesis is rejected with its cause', t => {
  const createAccount = (balance, { address } = alice) => ({ address, balance })
  const cases = [
    [{ version: 2, extra: 1 }, /reads version 1, not 2/],
    [{ blockIntervalMs: undefined, blockInterval: 5 }, /"blockInterval"/],
    [{ blockIntervalMs: 0 }, /blockIntervalMs/],
    [{ authorities: [] }, /authorities/],
    [{ authorities: [alice.address, alice.address.toUpperCase()] }, /listed twice/],
    [{ authorities: [alice.address.slice(0, -1)] }, /authorities\[0\].*mistyped/],
    [{ accounts: [createAccount('1'), createAccount('2')] }, /listed twice/],
    [{ accounts: [createAccount(2 ** 53)] }, /accounts\[0\]\.balance.*in quotes/],
    [{ accounts: [createAccount('1,000')] }, /plain digits/],
    [{ accounts: [createAccount(String(MAX_AMOUNT)), createAccount('1', bob)] }, /sum of the balances exceeds/]
  ]
  for (const [change, message] of cases) {
    t.throws(() => parseGenesis(JSON.stringify({ ...getGenesisFields(), ...change })), { code: 'BAD_GENESIS', message })
  }
  t.throws(() => parseGenesis(Buffer.from(formatGenesis(genesis), 'latin1')), { code: 'BAD_GENESIS', message: /UTF-8/ })
})

test('an account key is stored encrypted, for its owner, and is never overwritten', async t => {
  const directory = join(await createTempDirectory(t), 'accounts')
  const path = join(directory, 'alice.json')
  await t.throwsAsync(saveAccountKey(path, alice, ''), { code: 'EMPTY_PASSPHRASE' })
  await t.throwsAsync(readAccountAddress(path), { code: 'NO_KEY' })
  await saveAccountKey(path, alice, 'clé')
  await t.throwsAsync(saveAccountKey(path, bob, 'other'), { code: 'KEY_EXISTS' })

  t.deepEqual(await readdir(directory), ['alice.json'])
  t.is((await stat(path)).mode & 0o777, 0o600)
  const text = await readFile(path, 'utf8')
  t.false(text.includes(toHex(alice.exportSeed())))
  await writeFile(path, `\uFEFF${text.replaceAll('\n', '\r\n')}`)
  t.is(await readAccountAddress(path), alice.address)
  t.is((await loadAccountKey(path, 'clé'.normalize('NFD'))).address, alice.address)
  await t.throwsAsync(loadAccountKey(path, 'cle'), { code: 'WRONG_PASSPHRASE' })

  await writeFile(path, text.replace(alice.address, bob.address))
  await t.throwsAsync(loadAccountKey(path, 'clé'), { code: 'BAD_KEY_FILE', message: /does not match the address/ })
  await writeFile(path, text.replace('"version": 1', '"version": 2'))
  await t.throwsAsync(loadAccountKey(path, 'clé'), { code: 'BAD_KEY_FILE', message: /version 2/ })
})

test('an authority key is rejected if other users can read it, and no message contains it', async t => {
  const path = join(await createTempDirectory(t), 'authority.json')
  await saveAuthorityKey(path, alice)
  const key = await loadAuthorityKey(path)
  t.is(key.address, alice.address)
  t.notRegex(inspect(key, { showHidden: true }) + JSON.stringify(key), /secret|01 01 01|1,1,1/i)

  await chmod(path, 0o640)
  await t.throwsAsync(loadAuthorityKey(path), { code: 'BAD_KEY_FILE', message: /chmod 600/ })
  await writeFile(path, (await readFile(path, 'utf8')).replace('"seed": "', '"seed": x'))
  t.notRegex(inspect(await t.throwsAsync(loadAuthorityKey(path), { message: /corrupt/ })), /010101/)
})

test('the client loads neither LMDB nor a libp2p host', async t => {
  const hook = `export function resolve (name, context, next) {
    if (/^(lmdb|libp2p|piscina|@chainmesh.store)$/.test(name)) throw new Error('loaded ' + name)
    return next(name, context)
  }`
  const importEntry = name =>
    promisify(execFile)(
      process.execPath,
      [
        '--input-type=module',
        '-e',
        `
    (await import('node:module')).register(${JSON.stringify(`data:text/javascript,${encodeURIComponent(hook)}`)})
    await import('${name}')`
      ],
      { cwd: import.meta.dirname }
    )
  await Promise.all([
    t.notThrowsAsync(importEntry('@chainmesh/ledger/client')),
    t.throwsAsync(importEntry('@chainmesh/ledger'), { message: /loaded @chainmesh/ })
  ])
})

test("addresses, the genesis and transfers match the specification's vectors", t => {
  for (const { name, seed, publicKey, address } of getVectors('addresses')) {
    t.is(new KeyPair(fromHex(seed)).address, address, name)
    t.is(toHex(parseAddress(address)), publicKey, name)
  }
  for (const { name, json, hex, id } of getVectors('genesis')) {
    const parsedGenesis = parseGenesis(JSON.stringify(json))
    t.deepEqual([toHex(encodeGenesis(parsedGenesis)), toHex(genesisHash(parsedGenesis))], [hex, id], name)
  }
  for (const { name, seed, network, to, amount, fee, nonce, hex, id } of getVectors('transfers')) {
    const fields = { to: fromHex(to), amount: BigInt(amount), fee: BigInt(fee), nonce: BigInt(nonce) }
    const tx = signTransfer(new KeyPair(fromHex(seed)), { network: fromHex(network), ...fields })
    t.deepEqual([toHex(tx), toHex(getTransferId(tx))], [hex, id], name)
    t.is(verifyTransfer(tx, fromHex(network)), undefined, name)
  }
  for (const { name, network, hex } of getVectors('invalid-transfers'))
    t.like(verifyTransfer(fromHex(hex), fromHex(network)), { outcome: 'invalid' }, name)
})

test("blocks match the specification's vectors", t => {
  const verifyVector = vector =>
    verifyBlock(
      fromHex(vector.hex),
      fromHex(vector.network),
      new Schedule({ authorities: vector.authorities.map(address => parseAddress(address)), intervalMs: 500 })
    )
  for (const vector of getVectors('blocks')) {
    const block = fromHex(vector.hex)
    const header = decodeHeader(block)
    t.is(verifyVector(vector), undefined, vector.name)
    t.like(vector, {
      ...header,
      parent: toHex(header.parent),
      hash: toHex(getBlockLink(block).hash),
      transferIds: splitTransfers(block).map(tx => toHex(getTransferId(tx)))
    })
  }
  for (const vector of getVectors('invalid-blocks')) t.like(verifyVector(vector), { outcome: 'invalid' }, vector.name)
})
