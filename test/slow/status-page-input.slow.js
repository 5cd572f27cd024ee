import { toHex } from '@chainmesh/core'
import { createBootstrapNode, createNode } from '@chainmesh/node'
import { connect, makeBranch, MemoryChain, MemoryPool } from '@chainmesh/testkit'
import { findLowContrastTexts, testPage } from '../support/browser.js'

const PHONE = { viewport: { width: 360, height: 740 }, hasTouch: true, isMobile: true }

async function startNode(t, init = {}) {
  const node = await createNode({ chain: new MemoryChain(), mempool: new MemoryPool(), rpc: {}, ...init })
  t.teardown(node.stop)
  return node
}

const getSelectedText = async page => page.evaluate(() => String(getSelection()))

testPage('a selected hash or peer id is whole, and survives refreshes', async (t, page, waitForText) => {
  const [node, peer] = await Promise.all([startNode(t), startNode(t)])
  await connect(node.host, peer.host)
  await page.goto(node.rpcUrl)
  const extendChain = async () => {
    await node.chain.import(makeBranch(node.chain.status().hash, 20))
    await waitForText('#figures', `Head${node.chain.status().height}`)
  }
  await extendChain()

  for (const [selector, getValue] of [
    ['#blocks code', () => toHex(node.chain.status().hash)],
    ['#peers code', () => peer.peerId]
  ]) {
    await page.locator('h1').click()
    await waitForText('#blocks', String(node.chain.status().height))
    const expectedText = getValue()
    await page.locator(selector).first().dblclick()
    t.is(await getSelectedText(page), expectedText)
    await extendChain()
    t.is(await getSelectedText(page), expectedText)
  }
})

testPage(
  'on a phone, a tap copies a whole id, address or hash, also without the clipboard API',
  async (t, page, waitForText) => {
    const [node, peer] = await Promise.all([startNode(t), startNode(t)])
    await connect(node.host, peer.host)
    await page.context().grantPermissions(['clipboard-read', 'clipboard-write'])
    await page.goto(node.rpcUrl)
    await waitForText('#peers', peer.peerId)
    await page.evaluate(() => {
      globalThis.clipboard = navigator.clipboard
    })
    const copyValue = async (selector, name) => {
      await page.locator(selector).getByRole('button', { name }).first().tap()
      await waitForText('#toast', `Copied the ${name}`)
      return page.evaluate(async () => globalThis.clipboard.readText())
    }
    t.is(await copyValue('#peers', 'peer id'), peer.peerId)
    t.is(await copyValue('#peers', 'address'), peer.addresses[0])

    // A page that is served over HTTP by another machine has no `navigator.clipboard`.
    await page.evaluate(() => void Object.defineProperty(navigator, 'clipboard', { value: undefined }))
    t.is(await copyValue('#blocks', 'block hash'), toHex(node.chain.network))
    t.is(await copyValue('#identity', 'address'), node.addresses[0])
  },
  PHONE
)

testPage('the page prompts again after any token that cannot be correct', async (t, page, waitForText) => {
  const node = await startNode(t, { rpc: { token: 'sesame' } })
  await page.goto(node.rpcUrl)
  const submitToken = async token => {
    await page.getByLabel('token').fill(token)
    await page.keyboard.press('Enter')
  }
  for (const token of ['sesame\x7f', 'ses\u200bame', '“sesame”', 'sésame', 's'.repeat(16_300), 's'.repeat(1e5), ' ']) {
    await submitToken(token)
    await waitForText('#trouble', 'rejected that token')
    await page.reload()
  }
  await submitToken('sesame')
  await waitForText('#identity', node.peerId)
  await page.reload()
  await waitForText('#identity', node.peerId)
  t.false(await page.getByLabel('token').isVisible())
})

testPage('the page lists a connected bootstrap node', async (t, page, waitForText) => {
  const bootstrapNode = await createBootstrapNode()
  t.teardown(bootstrapNode.stop)
  const node = await startNode(t, { bootstrap: bootstrapNode.addresses })
  await page.goto(node.rpcUrl)
  await waitForText('#figures', '1 bootstrap')
  t.regex(await page.locator('#peers').textContent(), new RegExp(`${bootstrapNode.peerId}.*bootstrap node`))
})

testPage('the token form and the data of an unreachable node have enough contrast', async (t, page, waitForText) => {
  const assertContrast = async () => {
    for (const colorScheme of ['light', 'dark']) {
      await page.emulateMedia({ colorScheme })
      t.deepEqual(await findLowContrastTexts(page), [], colorScheme)
    }
  }
  const node = await startNode(t, { rpc: { token: 'sesame' } })
  await page.goto(node.rpcUrl)
  await waitForText('#state', 'Locked')
  await assertContrast()
  await page.getByLabel('token').fill('sesame')
  await page.keyboard.press('Enter')
  await waitForText('#identity', node.peerId)
  await node.stop()
  await waitForText('#trouble', 'The node is unreachable')
  await assertContrast()
})
