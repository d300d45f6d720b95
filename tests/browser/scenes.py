"""Cells that the view's tests run."""

IMPORTS = (
    "import nbdl as torch\nfrom nbdl import nn\nfrom nbdl.nn import functional as F\ntorch.manual_seed(0)\n"
)

MLP = (
    IMPORTS
    + """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(16, 32)
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(32, 4)

    def forward(self, x):
        h = F.relu(self.hidden(x))
        return self.head(self.dropout(h))

model = Net()
x, y = torch.randn(64, 16), torch.randint(4, (64,))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

def step(x, y):
    optimizer.zero_grad()
    logits = model(x)
    loss = F.cross_entropy(logits, y)
    loss.backward()
    optimizer.step()
"""
)

GPT = (
    IMPORTS
    + """\
class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        B, T, C = x.shape
        q, k, v = self.qkv(x).view(B, T, 3, 4, C // 4).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.proj(mixed.transpose(1, 2).reshape(B, T, C))

class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.ln1, self.attn, self.ln2 = nn.LayerNorm(width), Attention(width), nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        x = x + self.attn(self.ln1(x))
        return x + self.mlp(self.ln2(x))

class GPT(nn.Module):
    def __init__(self, words=65, width=32):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(words, width), nn.Embedding(16, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(12))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, words, bias=False)

    def forward(self, ids):
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))

model = GPT()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
text = torch.randint(65, (4, 17))

def step():
    ids, targets = text[:, :-1], text[:, 1:]
    optimizer.zero_grad()
    logits = model(ids)
    loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
    loss.backward()
    optimizer.step()
"""
)

RESNET = (
    IMPORTS
    + """\
model = torch.vision.models.resnet18(num_classes=10)
images, labels = torch.randn(2, 3, 64, 64), torch.randint(10, (2,))
criterion = nn.CrossEntropyLoss()
loss = criterion(model(images), labels)
loss.backward()
"""
)

RECURRENT = (
    IMPORTS
    + """\
cell, head = nn.GRUCell(8, 16), nn.Linear(16, 1)
xs, h = torch.randn(50, 4, 8), torch.zeros(4, 16)
for x in xs:
    h = cell(x, h)
loss = head(h).pow(2).mean()
loss.backward()
"""
)

CUT = (
    IMPORTS
    + """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder, self.spare = nn.Linear(8, 4), nn.Linear(4, 8), nn.Linear(4, 4)

    def forward(self, x):
        code = self.encoder(x).detach()
        return self.decoder(code)

model, x = Net(), torch.randn(16, 8)
F.mse_loss(model(x), x).backward()
"""
)

NAN = (
    IMPORTS
    + """\
model, x = nn.Sequential(nn.Linear(8, 4), nn.Tanh(), nn.Linear(4, 4)), torch.randn(16, 8)
scores = model(x)
logs = scores.log()
loss = -(logs * 2).mean()
loss.backward()
"""
)

BROKEN = (
    IMPORTS
    + """\
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(128, 10))
x = torch.randn(16, 8)
scores = model(x)
"""
)
